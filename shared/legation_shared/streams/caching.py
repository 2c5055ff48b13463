"""Keeps fetched samples in memory, so that each crosses the link once."""

import sys
import threading
from collections import deque
from contextlib import closing
from typing import Any

import numpy as np

from legation_shared.data.reading import View
from legation_shared.data.samples import Rows, Sample, detach, leaves, map_leaves, place, size_of, stack, unstack
from legation_shared.errors import InvalidArgument
from legation_shared.order.indices import Indices
from legation_shared.streams.source import Block, Fetcher, Source

MAX_LENGTH = 2**31 - 1
_POINTER_BYTES = 8


def _taken(rows: Rows, where: Any) -> Rows:
    """Copies some rows, so that neither the cache nor its reader can change the other's."""

    def take(column: Any) -> Any:
        return [detach(column[at]) for at in where.tolist()] if isinstance(column, list) else column.take(where, 0)

    return map_leaves(take, rows)


def _form_of(rows: Rows) -> list[Any] | None:
    """Returns the path, dtype and sample shape of each field, or None unless all are arrays."""
    columns = list(leaves(rows))
    if not all(isinstance(column, np.ndarray) for _, column in columns):
        return None
    return [(path, column.dtype, column.shape[1:]) for path, column in columns]


def _memory_of(sample: Sample) -> int:
    """Returns the bytes of a sample that owns its arrays, with those of its Python objects."""
    items = sample.values() if isinstance(sample, dict) else sample
    inner = sum(map(_memory_of, items)) if isinstance(sample, tuple | list | dict) else 0
    return sys.getsizeof(sample) + inner


def _changing(what: str) -> InvalidArgument:
    return InvalidArgument(
        f"Reading {what} gives other samples each time, so a cache would change the results. Leave out cache(), or do "
        "the random part in a map() after it."
    )


class CachedSource:
    """Keeps the first samples that fit, for good. In a shuffled epoch, that saves more than evicting any would.

    Samples that are arrays of one form are kept stacked, and any others singly.
    """

    def __init__(self, whole: Source, most_bytes: int) -> None:
        if whole.length > MAX_LENGTH:
            raise InvalidArgument(f"The dataset has {whole.length:,} samples; a cache takes {MAX_LENGTH:,}.")
        if changing := whole.unsteady or whole.drawing:
            raise _changing(changing)
        self._whole, self._most_bytes = whole, most_bytes
        self.length, self.site_count = whole.length, whole.site_count
        self.free_fields, self.columns, self.fingerprints = whole.free_fields, whole.columns, whole.fingerprints
        self.unsteady = self.drawing = None
        self.is_full = False
        self._room = most_bytes
        # 0 for a sample that is not kept, n for the nth stacked one, and -n for the nth single one.
        self._slots = np.zeros(self.length, np.int32)
        self._stacked: Rows | None = None
        self._stacked_count = 0
        self._singles: list[Sample] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedSource, (self._whole, self._most_bytes)

    def open(self, view: View = "") -> Fetcher:
        return self._whole.open(view) if view else _CachedFetcher(self, self._whole)

    def has(self, indices: Indices) -> Any:
        return self._slots[indices] != 0

    def read(self, indices: Indices) -> Rows:
        """Returns copies of samples that are all kept."""
        with self._lock:
            slots = self._slots[indices]
            if (slots > 0).all():
                return _taken(self._stacked, slots - 1)
            stacked = iter(unstack(_taken(self._stacked, slots[slots > 0] - 1)) if self._stacked_count else ())
            return stack([next(stacked) if slot > 0 else detach(self._singles[-slot - 1]) for slot in slots.tolist()])

    def keep(self, indices: Indices, rows: Rows) -> None:
        """Keeps as many of these rows as fit. The indices are distinct."""
        with self._lock:
            new = np.flatnonzero(~self.has(indices))
            if self.is_full or not len(new):
                return
            form = None if self.free_fields else _form_of(rows)
            if form and (not self._stacked_count or form == _form_of(self._stacked)):
                self._keep_stacked(indices[new], _taken(rows, new))
            else:
                self._keep_singly(indices[new], unstack(_taken(rows, new)))

    def _keep_stacked(self, indices: Indices, rows: Rows) -> None:
        each = max(sum(column.nbytes for _, column in leaves(rows)) // len(indices), 1)
        count = min(len(indices), self._room // each)
        self.is_full = count < len(indices)
        capacity = min(self.length, self._most_bytes // each)  # which takes no memory until it is written
        start, stop = self._stacked_count, self._stacked_count + count
        fitting = map_leaves(lambda column: column[:count], rows)
        self._stacked = place(self._stacked, capacity, slice(start, stop), fitting)
        self._slots[indices[:count]] = np.arange(start, stop) + 1
        self._stacked_count = stop
        self._room -= count * each

    def _keep_singly(self, indices: Indices, samples: list[Sample]) -> None:
        for index, sample in zip(indices.tolist(), samples, strict=True):
            size = _memory_of(sample) + _POINTER_BYTES
            if size > self._room:
                self.is_full = True
                return
            self._singles.append(sample)
            self._slots[index] = -len(self._singles)
            self._room -= size


class _CachedFetcher:
    def __init__(self, cache: CachedSource, whole: Source) -> None:
        self._cache, self._whole, self._fetcher = cache, whole, whole.open()
        self._asked = np.zeros(cache.length, bool)  # an earlier request will have brought them
        self._requests: deque[tuple[Indices, Indices]] = deque()

    def request(self, indices: Indices, seed: int | None) -> None:
        lacking = np.unique(indices[~self._cache.has(indices)])
        if not self._cache.is_full:
            lacking = lacking[~self._asked[lacking]]
            self._asked[lacking] = True
        if len(lacking):
            self._fetcher.request(lacking, 0)
        self._requests.append((indices, lacking))

    def receive(self) -> Block:
        indices, lacking = self._requests.popleft()
        rows = None
        seconds = 0.0
        is_due = np.ones(len(indices), bool)

        def fill(chosen: Any, part: Rows) -> None:
            nonlocal rows
            rows = part if chosen.all() else place(rows, len(indices), np.flatnonzero(chosen), part)
            is_due[chosen] = False

        if len(lacking):
            block = self._fetcher.receive()
            if block.draws:  # only some of its samples do, and the survey read none of those
                raise _changing("this dataset")
            self._cache.keep(lacking, block.rows)
            seconds = block.seconds
            is_fetched = np.isin(indices, lacking)
            fill(is_fetched, _taken(block.rows, lacking.searchsorted(indices[is_fetched])))
        if (is_kept := is_due & self._cache.has(indices)).any():
            fill(is_kept, self._cache.read(indices[is_kept]))
        if is_due.any():  # they were on their way when the cache filled up
            fill(is_due.copy(), self._fetch_again(indices[is_due]))
        return Block(rows, len(indices), size_of(rows), seconds)

    def _fetch_again(self, indices: Indices) -> Rows:
        with closing(self._whole.open()) as fetcher:
            fetcher.request(indices, 0)
            return fetcher.receive().rows

    def close(self) -> None:
        self._fetcher.close()
