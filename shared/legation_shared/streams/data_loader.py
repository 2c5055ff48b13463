"""What the call stack tells of a PyTorch DataLoader that is reading a dataset.

A DataLoader names one batch at a time, and stacks its samples itself. Knowing what it will ask for next saves a round
trip for each batch, and knowing that it will only stack them saves splitting them first. Nothing in the loader is
changed. With a loader that is not recognised, reading is only slower.
"""

import copy
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, GeneratorType
from typing import Any

import numpy as np

from legation_shared.data.samples import Rows, leaves

_MOST_FRAMES = 16  # between a dataset and its loader
_SUBSET_METHODS = ("Subset.__getitem__", "Subset.__getitems__")
_COPYABLE = (type(iter([0])), type(iter(range(0))))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@dataclass
class Pass:
    """One pass of a DataLoader without workers, as seen from within a read."""

    iterator: Any
    batch: list[Any]
    """The sampler's indices for the batch that is being read."""
    subsets: list[Any]
    """Those between the loader and the dataset, the outermost first."""

    def upcoming(self) -> Iterator[int] | None:
        """Returns the dataset's indices from this batch on, or None if the sampler has not fixed them."""
        later = getattr(self.iterator, "_sampler_iter", None)
        while isinstance(later, GeneratorType) and later.gi_frame:
            later = later.gi_yieldfrom or later.gi_frame.f_locals.get("sampler_iter")  # the latter is BatchSampler's
        if not isinstance(later, _COPYABLE):
            return None
        indices: Iterator[int] = itertools.chain(self.batch, copy.copy(later))
        for subset in self.subsets:
            indices = map(subset.indices.__getitem__, indices)
        return indices


def current_pass(caller: FrameType) -> Pass | None:
    """Finds the pass on whose behalf `caller` reads, also through datasets that wrap others."""
    subsets: list[Any] = []
    for frame in itertools.islice(_callers(caller), _MOST_FRAMES):
        if frame.f_code.co_qualname in _SUBSET_METHODS:
            subsets.insert(0, frame.f_locals["self"])
        elif frame.f_code.co_qualname == "_SingleProcessDataLoaderIter._next_data":
            variables = frame.f_locals
            index = variables.get("index")
            return Pass(variables["self"], index if isinstance(index, list) else [index], subsets)
    return None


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
