""".npy and .npz files."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.base import Fields, Reader, Records, as_list
from legation_envoy.readers.cache import content_version
from legation_envoy.readers.paths import find_files
from legation_shared.data.descriptor import ArrayDataset
from legation_shared.data.samples import Rows, adopt, place
from legation_shared.errors import ConfigError
from legation_shared.order.indices import Indices


class Numpy(Reader):
    """Arrays whose first axis runs over the samples. A .npy file is memory-mapped; pickles are never loaded.

    A dataset's path names .npy files, which give arrays, or .npz files, which give dicts. Or it is a dict from
    field names to .npy files.
    """

    def __init__(
        self,
        path: Any,
        sample: Fields = None,
        target: Fields = None,
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
    ) -> None:
        super().__init__(path, sample, target, shard_id, num_shards, description)
        by_dataset = {name: _files_by_field(paths).values() for name, paths in self._paths.items()}
        self._refuse_shared_files({name: itertools.chain(*files) for name, files in by_dataset.items()})

    def _open(self, dataset_type: str) -> "_Arrays":
        wanted = as_list(self._sample) + as_list(self._target) if self._sample else []
        return _Arrays(self._paths[dataset_type], wanted)

    def _given_names(self) -> set[str]:
        by_field = [paths for paths in self._paths.values() if isinstance(paths, Mapping)]
        return super()._given_names() | {str(field) for paths in by_field for field in paths}


class _Arrays(Records):
    def __init__(self, paths: Any, wanted: list[str]) -> None:
        self._arguments = paths, wanted
        by_field = _by_field(paths)
        files = _files_by_field(paths)
        self._parts: dict[str, list[Any]] = {}
        for field, found in files.items():
            is_listed = isinstance(by_field[field], list | tuple)
            if len(files) > 1 and not is_listed and found != sorted(found, key=_by_number):
                raise ConfigError(
                    f"{by_field[field]} puts file 10 before file 2, so rows may pair wrongly. List the files."
                )
            loaded = [_load(file, field, wanted) for file in found]
            for file, arrays in zip(found, loaded, strict=True):
                if arrays.keys() != loaded[0].keys():
                    raise ConfigError(f"{file} holds {list(arrays)}, but {found[0]} holds {list(loaded[0])}.")
                for name, array in arrays.items():
                    first = self._parts.setdefault(name, [array])[0]
                    if (first.dtype, first.shape[1:]) != (array.dtype, array.shape[1:]):
                        raise ConfigError(
                            f"{file} has rows of {array.dtype} {array.shape[1:]}, but {found[0]} has rows of "
                            f"{first.dtype} {first.shape[1:]}. To make each a field, give a dict of names to files."
                        )
                    if first is not array:
                        self._parts[name].append(array)
        self._starts = {name: np.cumsum([0, *map(len, parts)]) for name, parts in self._parts.items()}
        lengths = {name: int(starts[-1]) for name, starts in self._starts.items()}
        if len(set(lengths.values())) != 1:
            raise ConfigError(f"The arrays of {paths} have the lengths {lengths}. Choose with sample and target.")
        self.length = min(lengths.values())
        self.names = None if list(lengths) == [""] else list(lengths)
        self._datasets = {name: list(map(ArrayDataset, parts)) for name, parts in self._parts.items()}
        self.version = content_version(list(dict.fromkeys(file for found in files.values() for file in found)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrays, self._arguments  # or a spawned process would be sent the whole of each file

    def read(self, indices: Indices) -> Rows:
        rows = {name: self._column(name, indices) for name in self._parts}
        return rows if self.names else rows[""]

    def _column(self, name: str, indices: Indices) -> Rows:
        starts, parts = self._starts[name], self._datasets[name]
        rows = None
        owners = starts.searchsorted(indices, "right") - 1
        for owner in np.unique(owners) if len(parts) > 1 else [0]:
            where = np.flatnonzero(owners == owner)
            part = adopt(parts[owner].get_batch(indices[where] - starts[owner]), len(where), copy=False)
            rows = part if len(where) == len(indices) else place(rows, len(indices), where, part)
        return rows


def _by_field(paths: Any) -> dict[str, Any]:
    """A dataset's paths by field. Paths that are given without a field come under the empty name."""
    return {str(field): own for field, own in paths.items()} if isinstance(paths, Mapping) else {"": paths}


def _files_by_field(paths: Any) -> dict[str, list[Path]]:
    return {field: find_files(own, (".npy", ".npz")) for field, own in _by_field(paths).items()}


def _by_number(file: Path) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file))


def _load(file: Path, field: str, wanted: list[str]) -> dict[str, Any]:
    try:
        loaded = np.load(file.resolve(), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {field: loaded}
        else:
            with loaded:
                names = sorted(set(wanted) if wanted and set(wanted) <= set(loaded) else loaded)
                arrays = {f"{field}.{name}" if field else name: loaded[name] for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it holds pickled objects, or is no NumPy file" if "pickle" in str(error) else error
        raise ConfigError(f"Cannot read {file}: {reason}. Save plain arrays with numpy.save or numpy.savez.") from None
    for name, array in arrays.items():
        if not np.ndim(array):
            raise ConfigError(f'"{name}" in {file} is a single value; expected a row for each sample. Set sample.')
    return arrays
