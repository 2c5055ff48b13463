"""Parts of a dataset: as a view, or as rows that can be moved elsewhere."""

import hashlib
from typing import Any

import numpy as np

from legation_shared.data.descriptor import FreshBatches
from legation_shared.data.reading import View
from legation_shared.data.samples import Rows, Sample, map_leaves, unstack
from legation_shared.order.indices import Indices
from legation_shared.streams.source import Block, Fetcher, Source


class SubsetSource:
    def __init__(self, whole: Source, indices: Indices) -> None:
        self._whole, self._indices = whole, indices
        self.length, self.site_count = len(indices), whole.site_count

    @property
    def drawing(self) -> str | None:
        return self._whole.drawing

    @property
    def unsteady(self) -> str | None:
        return self._whole.unsteady

    @property
    def free_fields(self) -> frozenset[str]:
        return self._whole.free_fields

    def fingerprints(self) -> dict[str, str]:
        return self._whole.fingerprints() | {"the share": hashlib.sha256(self._indices.tobytes()).hexdigest()[:32]}

    @property
    def columns(self) -> str:
        return self._whole.columns

    def open(self, view: View = "") -> Fetcher:
        return _SubsetFetcher(self._whole.open(view), self._indices)


class _SubsetFetcher:
    def __init__(self, whole: Fetcher, indices: Indices) -> None:
        self._whole, self._indices = whole, indices

    def request(self, indices: Indices, seed: int | None) -> None:
        self._whole.request(self._indices[indices], seed)

    def receive(self) -> Block:
        return self._whole.receive()

    def close(self) -> None:
        self._whole.close()


class HeldRows(FreshBatches):
    """Rows as a `ShardDataset`."""

    def __init__(self, rows: Rows, length: int, free_fields: Any, non_deterministic: bool = False) -> None:
        self._rows, self._length, self.free_fields = rows, length, list(free_fields)
        self.__non_deterministic__ = non_deterministic

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Sample:
        return unstack(self.get_batch(np.array([index])))[0]

    def get_batch(self, indices: Indices) -> Rows:
        return map_leaves(
            lambda c: [c[at] for at in indices] if isinstance(c, list) else c.take(indices, 0), self._rows
        )
