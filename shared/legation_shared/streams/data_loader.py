"""What the call stack tells of a PyTorch DataLoader that is reading a dataset.

A DataLoader names one batch at a time, and stacks its samples itself. Knowing what it will ask for next saves a round
trip for each batch, and knowing that it will only stack them saves splitting them first. Nothing in the loader is
changed. With a loader that is not recognised, reading is only slower.
"""

import copy
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType, GeneratorType
from typing import Any

import numpy as np

from legation_shared.data.samples import Rows, leaves
from legation_shared.order.indices import Indices

_MOST_FRAMES = 16  # between a dataset and its loader
_SUBSET_METHODS = ("Subset.__getitem__", "Subset.__getitems__")
_COPYABLE = (type(iter([0])), type(iter(range(0))))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@dataclass
class Pass:
    """One pass of a DataLoader, or a worker's share of one, as seen from within a read."""

    owner: Any
    """An object of PyTorch's that lasts as long as the pass."""
    batch: list[Any]
    """The sampler's indices for the batch that is being read."""
    subsets: list[Any]
    """Those between the loader and the dataset, the outermost first."""
    later: Callable[[], Iterable[int] | None]
    """Returns the sampler's indices for later batches, or None if they are not known."""

    def upcoming(self) -> Iterator[int] | None:
        """Returns the dataset's indices from this batch on, or None if they are not known."""
        later = self.later()
        if later is None:
            return None
        indices: Iterator[int] = itertools.chain(self.batch, later)
        for subset in self.subsets:
            indices = map(subset.indices.__getitem__, indices)
        return indices


def current_pass(caller: FrameType, worker_share: Callable[[], Iterable[int] | None]) -> Pass | None:
    """Finds the pass on whose behalf `caller` reads, also through datasets that wrap others."""
    subsets: list[Any] = []
    for frame in itertools.islice(_callers(caller), _MOST_FRAMES):
        function = frame.f_code.co_qualname
        if function in _SUBSET_METHODS:
            subsets.insert(0, frame.f_locals["self"])
        elif function == "_SingleProcessDataLoaderIter._next_data":
            iterator = frame.f_locals["self"]
            return Pass(iterator, _batch_in(frame), subsets, partial(_not_yet_sampled, iterator))
        elif function == "_worker_loop" and "fetcher" in frame.f_locals:
            return Pass(frame.f_locals["fetcher"], _batch_in(frame), subsets, worker_share)
    return None


def _batch_in(frame: FrameType) -> list[Any]:
    index = frame.f_locals.get("index")
    return index if isinstance(index, list) else [index]


def _not_yet_sampled(iterator: Any) -> Iterator[int] | None:
    """Returns the indices that a loader's sampler has still to give, or None if it has not fixed them."""
    later = getattr(iterator, "_sampler_iter", None)
    while isinstance(later, GeneratorType) and (frame := later.gi_frame):
        later = later.gi_yieldfrom or frame.f_locals.get("sampler_iter")  # the latter is BatchSampler's
    return copy.copy(later) if isinstance(later, _COPYABLE) else None


def starting_workers(caller: FrameType) -> Any:
    """Returns the loader's iterator for which `caller` starts a worker, or None."""
    for frame in itertools.islice(_callers(caller), _MOST_FRAMES):
        if frame.f_code.co_qualname == "_MultiProcessingDataLoaderIter.__init__":
            return frame.f_locals["self"]
    return None


def share_of(iterator: Any, pid: int) -> Indices | None:
    """Returns the indices that the iterator has still to hand to its worker `pid`, or None if they are not known."""
    pids = [worker.pid for worker in iterator._workers]
    later = _not_yet_sampled(iterator) if pid in pids else None
    if later is None:
        return None
    indices = np.fromiter(later, np.int64)
    batching = iterator._index_sampler
    batch_size = getattr(batching, "batch_size", 1)
    total = len(getattr(batching, "sampler", batching))
    sampled = total - len(indices)
    batch_numbers = np.arange(sampled, total) // batch_size
    is_whole = batch_numbers * batch_size >= sampled  # another thread may be in the middle of one
    is_its_turn = batch_numbers % len(pids) == pids.index(pid)
    share: Indices = indices[is_whole & is_its_turn]
    return share


def only_stacks(caller: FrameType) -> bool:
    """Tells whether the samples that `caller` gets go straight to PyTorch's `default_collate`."""
    for frame in _callers(caller):
        if frame.f_code.co_qualname == "_MapDatasetFetcher.fetch":
            collate = getattr(frame.f_locals["self"], "collate_fn", None)
            return collate is sys.modules["torch"].utils.data.default_collate
        if frame.f_code.co_qualname != "Subset.__getitems__":
            break
    return False


@dataclass
class _Stacked:
    """Stands for each sample of a batch that is stacked already."""

    rows: Rows


def stand_ins(rows: Rows, count: int) -> list[Any] | None:
    """Returns what `default_collate` turns into the batch of these rows, or None unless they are all numbers."""
    module = sys.modules.get("torch.utils.data._utils.collate")
    collators = getattr(module, "default_collate_fn_map", None)
    are_numbers = all(isinstance(column, np.ndarray) and column.dtype.kind in "biufc" for _, column in leaves(rows))
    if collators is None or not are_numbers:
        return None
    collators[_Stacked] = _collate
    return [_Stacked(rows)] * count


def _collate(batch: list[_Stacked], **_: Any) -> Any:
    return _tensors(batch[0].rows)


def _tensors(rows: Rows) -> Any:
    """Converts rows as `default_collate` would their samples, which makes lists of tuples."""
    if isinstance(rows, dict):
        return {key: _tensors(column) for key, column in rows.items()}
    if isinstance(rows, tuple):
        return [_tensors(column) for column in rows]
    return sys.modules["torch"].from_numpy(rows.copy())
