"""What all readers share: dataset types, the cut into shards, and which fields are sample and target."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from legation_envoy.readers.grouping import keys_from_names
from legation_envoy.readers.paths import identity_of
from legation_shared.data.descriptor import NormalBatches, ShardDescriptor
from legation_shared.data.samples import Rows, Sample, leaves, subpath, unstack
from legation_shared.data.shapes import Shape
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.errors import ConfigError, NotFound, choices, whole_number
from legation_shared.order.indices import Indices, from_start

Fields = str | list[str] | None

names_from_files: set[str] = set()
"""The field names that this process has read from data files and was not given. A site does not publish them."""


class Records:
    """One dataset type of a reader, whole."""

    length: int
    version: str
    content_checksum: str | None = None
    """Covers the content, where `version` does not."""
    names: Collection[str] | None = None
    """The keys of its samples, if they are dicts."""
    free: Collection[str] = ()
    """The paths of the fields that vary in shape."""
    sample_shape: Shape | None = None
    target_shape: Shape | None = None
    """Its own shapes, where the reader declares wider ones."""
    labels: Any = None
    """The target of every sample, where that is known without reading it."""
    columns: str = ""
    """For a table, its `PublicColumn`s in JSON."""
    files: Sequence[str] | None = None
    """Where samples come from files of their own, the relative name of each one's file."""
    id_columns: Mapping[str, Any] = MappingProxyType({})
    """The columns that are declared as ids, as text."""

    def read(self, indices: Indices) -> Rows:
        raise NotImplementedError

    def table_rows(self, indices: Indices) -> Rows:
        """The rows as a dict of columns."""
        return self.read(indices)

    def analysed(self, indices: Indices) -> dict[str, Any]:
        """For a table, these rows as statistics see them."""
        raise NotImplementedError


class Reader(ShardDescriptor):
    """A descriptor that serves files. `path` is one dataset, "train", or a dict from dataset types to paths."""

    reads_files = False
    """Whether each sample is decoded from a file of its own, so that only reading it shows it to be sound."""

    def __init__(
        self, path: Any, sample: Fields, target: Fields, shard_id: int, num_shards: int, description: str
    ) -> None:
        self._paths = {str(name): own for name, own in by_dataset(path).items()}
        self._num_shards = whole_number("num_shards", num_shards, 1)
        self._shard_id = whole_number("shard_id", shard_id, 0, self._num_shards - 1)
        self._sample, self._target = sample, target
        self.dataset_types, self.dataset_description = tuple(self._paths), description
        self.vocabularies: dict[str, Vocabulary] = {}

    def _open(self, dataset_type: str) -> Records:
        raise NotImplementedError

    def get_dataset(self, dataset_type: str = "train") -> "ReaderDataset":
        if dataset_type not in self._paths:
            raise NotFound(f'There is no dataset "{dataset_type}". {choices(dataset_type, self._paths)}')
        records = self._open(dataset_type)
        if records.length < self._num_shards:
            raise ConfigError(
                f"{self._paths[dataset_type]} holds {records.length} sample(s); expected at least {self._num_shards}, "
                "one for each shard. Check the path."
            )
        names_from_files.update(set(records.names or ()) - self._given_names())
        start, stop = (records.length * k // self._num_shards for k in (self._shard_id, self._shard_id + 1))
        keys = partial(self._keys, dataset_type, records)
        return ReaderDataset(records, start, stop, self._arrangement(records.names), keys)

    def summary(self) -> list[str]:
        """The lines that `legation envoy check` shows about the data."""
        return list(dict.fromkeys(words.line for words in self.vocabularies.values() if words.line))

    def _keys(self, dataset_type: str, records: Records, by: str) -> Any:
        """For each record, what `split.by` picks. None if that is a field of the samples."""
        return None if records.files is None else keys_from_names(records.files, by)

    def _refuse_shared(self, sources: Mapping[str, Mapping[Hashable, object]]) -> None:
        """Refuses a source that is in "train" and another dataset. Each maps identities to names for a message."""
        train = sources.get("train", {})
        for name, own in sources.items():
            if name != "train" and (shared := [label for identity, label in own.items() if identity in train]):
                raise ConfigError(
                    f'{shared[0]} is in both "train" and "{name}", so scores would be too good. Give each its own '
                    f"data, or give one path and a line such as: split: {{{name}: 0.2}}"
                )

    def _refuse_shared_files(self, files: Mapping[str, Iterable[str | Path]]) -> None:
        if len(files) > 1:
            self._refuse_shared({name: {identity_of(file): file for file in own} for name, own in files.items()})

    def _given_names(self) -> set[str]:
        """The field names that stand in the reader's arguments."""
        return {*as_list(self._sample), *as_list(self._target)}

    def _arrangement(self, names: Collection[str] | None) -> Any:
        """A sample's nesting with field names as leaves, or None to leave it as it is."""
        if self._sample is None and self._target is None:
            return None
        for name in (*as_list(self._sample), *as_list(self._target)):
            if name not in (names or ()):
                raise ConfigError(f'sample or target names "{name}", which is no field. {choices(name, names or ())}')
        rest = [name for name in names or () if name not in as_list(self._target)]
        parts = self._sample or (rest[0] if len(rest) == 1 else rest), self._target
        sample, target = ({name: name for name in part} if isinstance(part, list) else part for part in parts)
        return sample if target is None else (sample, target)


def by_dataset(given: Any) -> Mapping[Any, Any]:
    """A param as a dict by dataset. A single value is for "train"."""
    return given if isinstance(given, Mapping) else {"train": given}


def as_list(fields: Fields | Sequence[Any]) -> list[str]:
    if fields is None:
        return []
    return [fields] if isinstance(fields, str) else [str(field) for field in fields]


def _arranged(arrangement: Any, rows: Rows) -> Rows:
    if isinstance(arrangement, tuple):
        return tuple(_arranged(part, rows) for part in arrangement)
    return {name: rows[name] for name in arrangement} if isinstance(arrangement, dict) else rows[arrangement]


class ReaderDataset(NormalBatches):
    def __init__(self, records: Records, start: int, stop: int, arrangement: Any, keys: Callable[[str], Any]) -> None:
        self._records, self._arrangement, self._keys = records, arrangement, keys
        self._start, self._length = start, stop - start
        self._part = slice(start, stop)
        self.table_columns = records.columns
        self.sample_shape, self.target_shape = records.sample_shape, records.target_shape
        self.free_fields = list(records.free)
        self.content_checksum = records.content_checksum
        if arrangement is not None:
            self.free_fields = [
                path if free == name else subpath(path, free.removeprefix(f"{name}."))
                for path, name in leaves(arrangement)
                for free in records.free
                if f"{free}.".startswith(f"{name}.")
            ]

    @property
    def version(self) -> str:
        return f"{self._records.version} {self._start} {self._arrangement}"

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return unstack(self.get_batch(np.array([from_start(index, self._length)])))[0]

    def get_batch(self, indices: Indices) -> Rows:
        rows = self._records.read(np.asarray(indices) + self._start)
        return rows if self._arrangement is None else _arranged(self._arrangement, rows)

    def get_labels(self, indices: Indices) -> Rows | None:
        return None if self._records.labels is None else self._records.labels[self._part][indices]

    def get_table_rows(self, indices: Indices) -> Rows:
        return self._records.table_rows(indices + self._start) if self.table_columns else self.get_batch(indices)

    def analysed(self, indices: Indices) -> dict[str, Any]:
        return self._records.analysed(indices + self._start)

    def split_keys(self, by: str) -> Any:
        keys = self._keys(by)
        return None if keys is None else keys[self._part]

    def ids(self) -> dict[str, Any]:
        return {name: column[self._part] for name, column in self._records.id_columns.items()}
