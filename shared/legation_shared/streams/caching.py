"""Keeps fetched samples in memory, so that each crosses the link once."""

import threading
from collections import deque
from contextlib import closing
from typing import Any

import numpy as np

from legation_shared.data.reading import View
from legation_shared.data.samples import Rows, detach, map_leaves, place, size_of
from legation_shared.errors import InvalidArgument
from legation_shared.order.indices import Indices
from legation_shared.streams.source import Block, Fetcher, Source

MAX_LENGTH = 2**31 - 1


def _taken(rows: Rows, where: Any) -> Rows:
    """Copies, so that neither the cache nor its reader can change the other's."""

    def take(column: Any) -> Any:
        return [detach(column[at]) for at in where.tolist()] if isinstance(column, list) else column.take(where, 0)

    return map_leaves(take, rows)


class CachedSource:
    """The first samples that fit stay for good. In a shuffled epoch, that saves more than evicting any would."""

    def __init__(self, whole: Source, most_bytes: int) -> None:
        if whole.length > MAX_LENGTH:
            raise InvalidArgument(f"The dataset has {whole.length:,} samples; a cache takes {MAX_LENGTH:,}.")
        if changing := whole.unsteady or whole.drawing:
            raise InvalidArgument(
                f"Reading {changing} gives other samples each time, so a cache would change the results. Leave out "
                "cache(), or do the random part in a map() after it."
            )
        self._whole, self._most_bytes = whole, most_bytes
        self.length, self.site_count = whole.length, whole.site_count
        self.free_fields, self.columns, self.fingerprints = whole.free_fields, whole.columns, whole.fingerprints
        self.unsteady = self.drawing = None
        self.is_full = False
        self._slots = np.zeros(self.length, np.int32)  # from 1; 0 for a sample that is not kept
        self._rows: Rows | None = None
        self._count = self._capacity = self._bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedSource, (self._whole, self._most_bytes)

    def open(self, view: View = "") -> Fetcher:
        return self._whole.open(view) if view else _CachedFetcher(self, self._whole)

    def has(self, indices: Indices) -> Any:
        return self._slots[indices] > 0

    def read(self, indices: Indices) -> Rows:
        with self._lock:
            return _taken(self._rows, self._slots[indices] - 1)

    def keep(self, indices: Indices, rows: Rows) -> None:
        """As many as fit. The indices are distinct."""
        each = max(size_of(rows) / len(indices), 1)
        with self._lock:
            self._capacity = self._capacity or min(self.length, int(self._most_bytes / each))
            room = min(self._capacity - self._count, int((self._most_bytes - self._bytes) / each))
            new = np.flatnonzero(~self.has(indices))
            self.is_full |= len(new) > room
            if len(new := new[: max(room, 0)]):
                kept, start = _taken(rows, new), self._count
                self._rows = place(self._rows, self._capacity, slice(start, start + len(new)), kept)
                self._count, self._bytes = start + len(new), self._bytes + size_of(kept)
                self._slots[indices[new]] = np.arange(start, self._count) + 1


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
        rows, seconds, is_due = None, 0.0, np.ones(len(indices), bool)

        def fill(chosen: Any, part: Rows) -> None:
            nonlocal rows
            rows = part if chosen.all() else place(rows, len(indices), np.flatnonzero(chosen), part)
            is_due[chosen] = False

        if len(lacking):
            block = self._fetcher.receive()
            self._cache.keep(lacking, block.rows)
            is_fetched, seconds = np.isin(indices, lacking), block.seconds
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
