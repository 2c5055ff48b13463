"""What the readers of images and volumes share: files under a folder, each with a class, a label or a mask."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from legation_envoy.readers.base import Reader, Records, by_dataset
from legation_envoy.readers.labels import Classes, folded
from legation_envoy.readers.paths import is_stray, plain_name
from legation_envoy.readers.tables.dictionary import Dictionary, Scalar
from legation_shared.checksums import Checksum
from legation_shared.data.stamps import changed
from legation_shared.errors import ConfigError
from legation_shared.extras import needing

T = TypeVar("T")
LabelSettings = str | os.PathLike[str] | dict[str, Scalar | list[Scalar] | dict[str, Scalar] | Dictionary]
_MAX_DEPTH = 16
_SUFFIX = r"\.(nii\.gz|nii|npy|dcm|jpe?g|jpe|jfif|png|bmp|tiff?|gif|webp|p[bgnp]m)$"


class FolderReader(Reader):
    """A reader with a file for each sample. Its subclass calls `_label` once it has listed the samples."""

    reads_files = True

    def __init__(self, path: Any, masks: Any, labels: Any, shard_id: int, num_shards: int, description: str) -> None:
        super().__init__(path, None, None, shard_id, num_shards, description)
        self._masks = {} if masks is None else by_dataset(masks)
        if self._masks and self._masks.keys() != self._paths.keys():
            raise ConfigError(f"masks is for {list(self._masks)}, but path for {list(self._paths)}. Give both alike.")
        if self._masks and labels is not None:
            raise ConfigError("Both masks and labels are set; a sample has one target. Keep one.")
        self._label_settings = labels
        self._table: Any = None
        self._labels: dict[str, Any] = {}
        self.classes: list[str] | None = None

    def _label(self, names: dict[str, list[str]], classes: list[str] | None) -> None:
        """Gives the samples of each dataset their labels, from the table or else from their first folder."""
        every = [name for own in names.values() for name in own]
        if self._label_settings is not None:
            with needing("tables"):
                from legation_envoy.readers.label_table import LabelTable
            roots = {name: Path(folder).expanduser().absolute() for name, folder in self._paths.items()}
            self._table = table = LabelTable(self._label_settings, classes, roots, names)
            self._labels, self.classes, self.vocabularies = table.labels, table.classes, table.vocabularies
        elif not self._masks and classes != [] and (classes or any("/" in name for name in every)):
            found = _folder_classes(every, classes)
            for dataset, own in names.items():
                self._labels[dataset] = np.array([found.number(name.partition("/")[0]) for name in own], np.int64)
            self.vocabularies["classes"], self.classes = found.vocabulary, found.names

    def _described(self, records: Records, dataset_type: str, names: list[str]) -> Records:
        records.files, records.labels = names, self._labels.get(dataset_type)
        records.id_columns = self._table.ids(dataset_type) if self._table else {}
        return records

    def _keys(self, dataset_type: str, records: Records, by: str) -> Any:
        keys = self._table.column(dataset_type, by) if self._table else None
        return super()._keys(dataset_type, records, by) if keys is None else keys

    def summary(self) -> list[str]:
        return [*super().summary(), *(self._table.summary() if self._table else ())]


def _folder_classes(names: list[str], classes: list[str] | None) -> Classes:
    if loose := [name for name in names if "/" not in name]:
        raise ConfigError(f"{loose[0]} is in no class folder. Move it into one, or out of the data.")
    if not classes and any(name.lower().startswith("train/") and name.count("/") > 1 for name in names):
        raise ConfigError("The folder holds train/, which would count as a class. Give path: {train: ..., val: ...}.")
    return Classes((name.partition("/")[0] for name in names), classes)


def list_files(folder: Any, is_wanted: Callable[[str], bool]) -> dict[str, str]:
    """The paths of the wanted files under a folder, by relative name in order."""
    if not isinstance(folder, str | os.PathLike) or not (root := Path(folder).expanduser().absolute()).is_dir():
        raise ConfigError(f"There is no folder {folder}. Relative paths start at {Path.cwd()}; check the path.")
    return dict(sorted(_walk(str(root), "", is_wanted)))


def _walk(folder: str, prefix: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    if prefix.count("/") > _MAX_DEPTH:
        raise ConfigError(
            f"{folder} is nested over {_MAX_DEPTH} folders deep. Check for a link that points to its own parent."
        )
    for entry in os.scandir(folder):
        if is_stray(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{plain_name(entry.name)}/", is_wanted)
        elif is_wanted(entry.path):
            if not entry.is_file():
                raise ConfigError(f"{entry.path} is a link that leads nowhere. Repair or remove it.")
            yield prefix + plain_name(entry.name), entry.path


def stem_of(name: str) -> str:
    return re.sub(_SUFFIX, "", folded(name))


def paired(samples: Mapping[str, T], masks: Mapping[str, T]) -> list[T]:
    """The mask of each sample. They are given by relative name, and paired by that name without its extension."""
    samples, masks = _by_stem(samples), _by_stem(masks)
    if unpaired := samples.keys() ^ masks.keys():
        stem = min(unpaired)
        problem = f"{samples[stem]} has no mask" if stem in samples else f"{masks[stem]} has no image"
        raise ConfigError(f"{problem} of the same name. Add it, or move this file away.")
    return [masks[stem] for stem in samples]


def _by_stem(items: Mapping[str, T]) -> dict[str, T]:
    by_stem: dict[str, T] = {}
    for name, item in items.items():
        if (other := by_stem.setdefault(stem_of(name), item)) is not item:
            raise ConfigError(f"{item} and {other} have the same name, so masks cannot be paired. Rename one.")
    return by_stem


def unchanged_bytes(path: str, crc: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
    except FileNotFoundError:
        raise changed(path) from None
    if Checksum.of([data]).crc != crc:
        raise changed(path)
    return data
