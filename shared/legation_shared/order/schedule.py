"""Turns a split provider's positions into the sample indices of each batch."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from legation_shared.errors import StateMismatch
from legation_shared.order.indices import Indices, check_range
from legation_shared.order.permutation import Permutation, derive_seed
from legation_shared.order.splits import SplitProvider


@dataclass(frozen=True)
class Order:
    """The arguments that decide which samples come when."""

    batch_size: int
    shuffle: bool = False
    seed: int | None = None
    epochs: int = 1
    drop_last: bool = False
    num_shards: int = 1
    shard_index: int = 0
    pad_last_batch: bool = False


class Span(NamedTuple):
    """Consecutive batches of one epoch."""

    epoch: int
    start: int
    """How many samples of the epoch come before it."""
    indices: Indices
    real: int
    """How many samples, from the start of the epoch to its end, are not padding."""
    origin: Any
    """The provider's state before the epoch."""

    @property
    def end(self) -> int:
        return self.start + len(self.indices)


class Schedule:
    """Draws spans ahead of the consumer, and keeps them until released.

    So a stream that is interrupted asks for the same spans again, and the provider is never rewound.
    """

    def __init__(self, order: Order, length: int, provider: SplitProvider) -> None:
        self._order, self._length, self._provider = order, length, provider
        self._kept: deque[Span] = deque()
        self._epoch = 0
        self._begun = False

    def span(self, epoch: int, offset: int, batches: int) -> Span | None:
        """Up to `batches` batches from `offset` samples into `epoch`, or None at the epoch's end."""
        count = batches * self._order.batch_size
        if (epoch, offset) < (self._epoch, self._drawn if self._begun else 0):
            for kept in self._kept:
                if kept.epoch == epoch and kept.start <= offset < kept.end:
                    return kept._replace(start=offset, indices=kept.indices[offset - kept.start :][:count])
            return None
        if epoch > self._epoch or not self._begun:
            self._begin(epoch)
        return None if self._ended else self._draw(count)

    def draws_seed(self, epoch: int) -> int:
        """The seed of what an epoch's samples draw from the global generators."""
        return derive_seed("draws", self._order.seed, epoch)

    def release(self, epoch: int, offset: int) -> None:
        """Forgets the spans that end at or before this point."""
        while self._kept and (self._kept[0].epoch, self._kept[0].end) <= (epoch, offset):
            self._kept.popleft()

    def origin(self, epoch: int) -> Any:
        """The provider's state before an epoch that has not been released."""
        if self._begun and epoch == self._epoch:
            return self._origin
        return next((kept.origin for kept in list(self._kept) if kept.epoch >= epoch), self._provider.state_dict())

    def seek(self, epoch: int, offset: int, origin: Any) -> None:
        self._provider.load_state_dict(origin)
        self._kept.clear()
        self._epoch = epoch
        self._begun = False
        if offset:
            self._begin(epoch)
            real = offset if self._extent is None else min(offset, self._extent[0])
            if self._extent is not None and offset > max(real, self._padded(real)):
                raise StateMismatch(f"The state is damaged: its offset, {offset}, lies past the epoch's end.")
            self._real = self._provider.skip(max(real - 1, 0))
            self._take(1 if real else 0)  # the last one handed out, which padding repeats
            self._drawn = offset
            self._ended = bool(offset % self._order.batch_size)

    def _begin(self, epoch: int) -> None:
        self._origin = self._provider.state_dict()
        if epoch:
            self._provider.reset()
        self._extent = self._provider.extent()
        self._shuffle: Callable[[Indices], Indices] | None = None
        if self._order.shuffle and self._order.seed is not None:
            self._shuffle = Permutation(self._length, self._order.seed, epoch)
        self._drawn = self._real = 0
        self._last = self._length - 1  # what pads a shard that has no sample of its own
        self._epoch = epoch
        self._begun = True
        self._ended = False

    def _take(self, count: int) -> Indices:
        positions = self._provider.take(count)
        check_range(positions, self._length)
        if len(positions):
            self._real += len(positions)
            self._last = int(positions[-1])
        return positions

    def _padded(self, real: int) -> int:
        """The samples in an epoch, padding included."""
        size = self._order.batch_size
        longest = self._extent[1] if self._extent else real  # of any shard
        return longest + -longest % size

    def _draw(self, count: int) -> Span | None:
        positions = self._take(count)
        if len(positions) < count:
            if self._order.pad_last_batch:
                missing = max(0, min(count, self._padded(self._real) - self._drawn) - len(positions))
                positions = np.concatenate([positions, np.full(missing, self._last)])
            elif self._order.drop_last:
                positions = positions[: len(positions) - len(positions) % self._order.batch_size]
            self._ended = len(positions) < count
        if not len(positions):
            return None
        indices = self._shuffle(positions) if self._shuffle else positions
        self._kept.append(Span(self._epoch, self._drawn, indices, self._real, self._origin))
        self._drawn += len(indices)
        return self._kept[-1]
