"""What all readers share: dataset types, the cut into shards, and which fields are sample and target."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from legation_shared.data.descriptor import NormalBatches, ShardDescriptor
from legation_shared.data.samples import Rows, Sample, leaves, subpath, unstack
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.errors import ConfigError, NotFound, choices, whole_number
from legation_shared.order.indices import Indices, from_start

Fields = str | list[str] | None

names_from_files: set[str] = set()
"""The field names that this process has read from data files and was not given. A site does not publish them."""


class Records(Protocol):
    """One dataset type of a reader, whole."""

    length: int
    version: str

    @property
    def content_checksum(self) -> str | None:
        """Covers the content, where `version` does not."""

    @property
    def names(self) -> Collection[str] | None:
        """The keys of its samples, if they are dicts."""

    @property
    def free(self) -> Collection[str]:
        """The paths of the fields that vary in shape."""

    def read(self, indices: Indices) -> Rows: ...


class Reader(ShardDescriptor):
    """`path` is one dataset, "train", or a dict from dataset types to paths."""

    def __init__(
        self, path: Any, sample: Fields, target: Fields, shard_id: int, num_shards: int, description: str
    ) -> None:
        self._paths = {str(name): path[name] for name in path} if isinstance(path, Mapping) else {"train": path}
        self._num_shards = whole_number("num_shards", num_shards, 1)
        self._shard_id = whole_number("shard_id", shard_id, 0, self._num_shards - 1)
        self._sample, self._target = sample, target
        self.dataset_types, self.dataset_description = tuple(self._paths), description
        self.vocabularies: dict[str, Vocabulary] = {}

    def _open(self, dataset_type: str) -> Records:
        raise NotImplementedError

    def get_dataset(self, dataset_type: str = "train") -> "_ReaderDataset":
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
        return _ReaderDataset(records, start, stop, self._arrangement(records.names))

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


def as_list(fields: Fields | Sequence[Any]) -> list[str]:
    return [] if fields is None else [fields] if isinstance(fields, str) else [str(field) for field in fields]


def _arranged(arrangement: Any, rows: Rows) -> Rows:
    if isinstance(arrangement, tuple):
        return tuple(_arranged(part, rows) for part in arrangement)
    return {name: rows[name] for name in arrangement} if isinstance(arrangement, dict) else rows[arrangement]


class _ReaderDataset(NormalBatches):
    def __init__(self, records: Records, start: int, stop: int, arrangement: Any) -> None:
        self._records, self._start, self._length, self._arrangement = records, start, stop - start, arrangement
        self.version, self.free_fields = f"{records.version} {start} {arrangement}", list(records.free)
        self.content_checksum = records.content_checksum
        if arrangement is not None:
            self.free_fields = [
                path if free == name else subpath(path, free.removeprefix(f"{name}."))
                for path, name in leaves(arrangement)
                for free in records.free
                if f"{free}.".startswith(f"{name}.")
            ]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return unstack(self.get_batch(np.array([from_start(index, self._length)])))[0]

    def get_batch(self, indices: Indices) -> Rows:
        rows = self._records.read(np.asarray(indices) + self._start)
        return rows if self._arrangement is None else _arranged(self._arrangement, rows)
