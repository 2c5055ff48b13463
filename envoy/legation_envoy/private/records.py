"""Reads the records that private training has drawn. One that cannot be read, or has another shape, is left out."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from legation_shared.errors import BatchError, SampleError
from legation_shared.experiments.private import Field
from legation_shared.order.indices import Indices
from legation_shared.streams.source import Fetcher, Source

_AHEAD = 4  # batches that are asked for while one is used


class Records:
    def __init__(self, source: Source, fields: Sequence[Field]) -> None:
        self._source, self._fields = source, fields

    def batches(self, draws: Iterable[tuple[Indices, int]]) -> Iterator[list[Tensor]]:
        """A batch for each pair of indices and the seed of what the samples draw."""
        draws = iter(draws)
        asked: deque[tuple[Indices, int]] = deque()
        fetcher = self._source.open()
        try:
            while True:
                while len(asked) < _AHEAD and (draw := next(draws, None)):
                    asked.append(draw)
                    _request(fetcher, *draw)
                if not asked:
                    return
                indices, seed = asked.popleft()
                try:
                    batch = self._tensors(fetcher.receive().rows) if len(indices) else self._joined([])
                except (BatchError, SampleError):
                    fetcher.close()
                    batch = self._one_by_one(indices, seed)
                    fetcher = self._source.open()
                    for draw in asked:
                        _request(fetcher, *draw)
                yield batch
        finally:
            fetcher.close()

    def _one_by_one(self, indices: Indices, seed: int) -> list[Tensor]:
        found = []
        for at in range(len(indices)):
            with closing(self._source.open()) as fetcher, suppress(BatchError, SampleError):
                fetcher.request(indices[at : at + 1], seed)
                found.append(self._tensors(fetcher.receive().rows))
        return self._joined(found)

    def _joined(self, batches: list[list[Tensor]]) -> list[Tensor]:
        none = [torch.zeros(0, *shape, dtype=getattr(torch, dtype)) for dtype, shape in self._fields]
        return [torch.cat(parts) for parts in zip(none, *batches, strict=True)]

    def _tensors(self, rows: Any) -> list[Tensor]:
        if not isinstance(rows, tuple | list) or len(rows) != len(self._fields):
            raise BatchError("A record is not a sample and a target.")
        tensors = []
        for column, (dtype, shape) in zip(rows, self._fields, strict=True):
            is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biufV"
            if not is_numeric or list(column.shape[1:]) != shape:
                raise BatchError("A record has another shape than the model takes.")
            with np.errstate(all="ignore"):
                tensors.append(torch.from_numpy(column.astype(dtype)))
        return tensors


def _request(fetcher: Fetcher, indices: Indices, seed: int) -> None:
    if len(indices):
        fetcher.request(indices, seed)
