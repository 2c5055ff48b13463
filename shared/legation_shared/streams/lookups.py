"""Reads samples by index, and ahead of a DataLoader whose order is known."""

import itertools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, ClassVar

import numpy as np

from legation_shared.data.samples import Rows, map_leaves
from legation_shared.errors import SampleError
from legation_shared.order.indices import Indices
from legation_shared.order.schedule import Order, Schedule
from legation_shared.order.splits import SplitProvider
from legation_shared.streams.data_loader import Pass, current_pass
from legation_shared.streams.prefetch import fetch
from legation_shared.streams.source import Fetcher, Source


class Lookups:
    """Random access over one fetcher, kept open from call to call and shared by a process's threads."""

    worker_share: ClassVar[Callable[[], Iterable[int] | None]] = lambda: None
    """Returns what a DataLoader will ask of this process, as its worker. Set by the side that can ask the parent."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._process = 0

    def _prepare(self) -> None:
        """Sets up this process's own state, since a forked child must not use its parent's."""
        if self._process != os.getpid():
            self._fetcher: Fetcher | None = None
            self._lock = threading.Lock()
            self._passes: weakref.WeakKeyDictionary[Any, _ReadAhead | None] = weakref.WeakKeyDictionary()
            self._process = os.getpid()

    def read(self, indices: Indices, seed: int | None = None) -> Rows:
        self._prepare()
        with self._lock:
            fetcher = self._fetcher or self._source.open()
            self._fetcher = None
            try:
                fetcher.request(indices, seed)
                rows = fetcher.receive().rows
            except BaseException:
                fetcher.close()
                raise
            self._fetcher = fetcher
            return rows

    def read_for(self, caller: FrameType, indices: Indices) -> Rows:
        """Reads as `read` does, and ahead if `caller` works for a DataLoader. The rows may share memory with others."""
        self._prepare()
        # What a site's samples draw at random follows from a seed that each lookup draws when it is made.
        may_read_ahead = self._source.site_count and not self._source.drawing
        loader_pass = current_pass(caller, Lookups.worker_share) if may_read_ahead else None
        if not loader_pass:
            return self.read(indices)
        if loader_pass.owner not in self._passes:
            self._passes[loader_pass.owner] = _read_ahead(self._source, loader_pass, indices)
        ahead = self._passes[loader_pass.owner]
        rows = ahead.read(indices) if ahead else None
        return self.read(indices) if rows is None else rows


_WRONG_GUESS = (LookupError, TypeError, ValueError)  # from a sampler whose items are not this dataset's indices


def _read_ahead(source: Source, loader_pass: Pass, first_read: Indices) -> "_ReadAhead | None":
    """Starts reading ahead, if the pass's first read is the one that its sampler names."""
    with suppress(*_WRONG_GUESS):
        if upcoming := loader_pass.upcoming():
            first = list(itertools.islice(upcoming, len(first_read)))
            if np.array_equal(first, first_read):
                return _ReadAhead(source, itertools.chain(first, upcoming), len(loader_pass.batch))
    return None


class _Expected(SplitProvider):
    """The indices of one pass."""

    def __init__(self, indices: Iterator[int]) -> None:
        self._indices = indices

    def get_next(self) -> int | None:
        return next(self._indices, None)

    def take(self, count: int) -> Indices:
        return np.fromiter(itertools.islice(self._indices, count), np.int64)

    def reset(self) -> None:
        raise NotImplementedError("A pass has one epoch.")

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError("A pass is never resumed.")


class _ReadAhead:
    """Streams the samples that are expected. They are handed out only to a read that names them."""

    def __init__(self, source: Source, expected: Iterator[int], batch_size: int) -> None:
        schedule = Schedule(Order(batch_size), source.length, _Expected(expected))
        self._blocks = fetch(source, schedule, batch_size, epoch=0, offset=0, stop=1)
        self._indices: Indices = np.empty(0, np.int64)
        self._rows: Rows = None
        self._taken = 0

    def read(self, indices: Indices) -> Rows | None:
        """Returns the rows if they are the next ones, and otherwise None."""
        if self._taken == len(self._indices):
            # After an error the stream is over, and a plain lookup raises it again when its sample is due.
            with suppress(StopIteration, SampleError, *_WRONG_GUESS):
                span, self._rows = next(self._blocks)
                self._indices = span.indices
                self._taken = 0
        part = slice(self._taken, self._taken + len(indices))
        if self._indices[part].tobytes() != indices.tobytes():
            return None
        self._taken = part.stop
        return map_leaves(operator.itemgetter(part), self._rows)
