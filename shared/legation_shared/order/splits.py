"""Split providers hand out the positions of an epoch. One drives every stream."""

import itertools
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument, StateMismatch, whole_number
from legation_shared.order.indices import Indices
from legation_shared.order.states import check_state, saved_count, stamp

_STRIDE = 1 << 16  # how many positions are drawn at once only to be dropped


class SplitProvider(ABC):
    """What a provider implements. Any object with these four abstract methods serves as well."""

    @abstractmethod
    def get_next(self) -> int | None:
        """The next position, or None from the end until `reset`."""

    @abstractmethod
    def reset(self) -> None:
        """Starts the next epoch."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def take(self, count: int) -> Indices:
        """The next `count` positions, fewer only at the end."""
        return _positions(list(itertools.islice(iter(self.get_next, None), count)))

    def skip(self, count: int) -> int:
        """Drops up to `count` positions, and returns how many."""
        left = count
        while left and (dropped := len(self.take(min(left, _STRIDE)))):
            left -= dropped
        return count - left

    def extent(self) -> tuple[int, int] | None:
        """The positions left, and the most that any shard of the same split has left. None if unknown."""
        return None


def _positions(values: Any) -> Indices:
    positions = np.asarray(values)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise InvalidArgument(f"A split provider gave {positions.flat[0]!r}; expected whole numbers, then None.")
    return positions.astype(np.int64)


class _Foreign(SplitProvider):
    """Completes a provider that does not derive from `SplitProvider`."""

    def __init__(self, provider: Any) -> None:
        self._provider = provider

    def get_next(self) -> Any:
        return self._provider.get_next()

    def reset(self) -> None:
        self._provider.reset()

    def state_dict(self) -> Any:
        return self._provider.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._provider.load_state_dict(state)

    def take(self, count: int) -> Indices:
        own = getattr(self._provider, "take", None)
        return _positions(own(count)) if own else super().take(count)


def as_provider(provider: Any) -> SplitProvider:
    if isinstance(provider, SplitProvider):
        return provider
    if missing := sorted(name for name in SplitProvider.__abstractmethods__ if not hasattr(provider, name)):
        raise InvalidArgument(f"A {type(provider).__name__} is no split provider: it lacks {', '.join(missing)}.")
    return _Foreign(provider)


class _Locked(SplitProvider):
    """Thread-safe, and still able to be copied and pickled."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())


class IndexSplitProvider(_Locked):
    """0, 1, ..., n - 1."""

    def __init__(self, n: int) -> None:
        super().__init__()
        self._n = whole_number("n", n, 0)
        self._index = 0

    def _claim(self, count: int) -> range:
        with self._lock:
            claimed = range(self._index, min(self._index + whole_number("count", count, 0), self._n))
            self._index = claimed.stop
            return claimed

    def get_next(self) -> int | None:
        return next(iter(self._claim(1)), None)

    def take(self, count: int) -> Indices:
        claimed = self._claim(count)
        return np.arange(claimed.start, claimed.stop, dtype=np.int64)

    def skip(self, count: int) -> int:
        return len(self._claim(count))

    def extent(self) -> tuple[int, int]:
        left = self._n - self._index
        return left, left

    def reset(self) -> None:
        with self._lock:
            self._index = 0

    def state_dict(self) -> dict[str, Any]:
        return stamp("index", n=self._n, index=self._index)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, "index", n=self._n)
        with self._lock:
            self._index = saved_count(state, "index", self._n)


class ShardingSplitProvider(_Locked):
    """Every `num_shards`-th split of `inner`, from its `shard_index`-th on. Give each shard its own inner."""

    def __init__(self, num_shards: int, shard_index: int, inner: Any) -> None:
        super().__init__()
        self._shards = whole_number("num_shards", num_shards, 1)
        self._shard = self._to_skip = whole_number("shard_index", shard_index, 0, self._shards - 1)
        self._inner = as_provider(inner)

    def get_next(self) -> int | None:
        return next(iter(self.take(1).tolist()), None)

    def take(self, count: int) -> Indices:
        left = whole_number("count", count, 0)
        found = [np.empty(0, np.int64)]
        with self._lock:
            while left and self._reach_own():
                own = min(left, 1 + 4 * _STRIDE // self._shards)  # bounds the memory that the others' take
                wanted = (own - 1) * self._shards + 1
                splits = self._inner.take(wanted)
                self._passed(len(splits), wanted)
                found.append(splits[:: self._shards])
                left = left - len(found[-1]) if len(splits) == wanted else 0
        return np.concatenate(found)

    def skip(self, count: int) -> int:
        with self._lock:
            if not count or not self._reach_own():
                return 0
            wanted = min((count - 1) * self._shards + 1, 2**63 - 1)
            passed = self._inner.skip(wanted)
            self._passed(passed, wanted)
            return self._own_among(passed)

    def _own_among(self, count: int) -> int:
        """How many of `count` splits in a row are a shard's, if the first is."""
        return -(-count // self._shards)

    def _reach_own(self) -> bool:
        self._to_skip -= self._inner.skip(self._to_skip)
        return not self._to_skip

    def _passed(self, count: int, wanted: int) -> None:
        """Sets the counter as `count` single steps from one of this shard's splits would have."""
        self._to_skip = -count % self._shards
        if count < wanted and not self._to_skip:
            self._to_skip = self._shards - 1  # this shard's turn came, and met the end

    def extent(self) -> tuple[int, int] | None:
        with self._lock:
            if (inner := self._inner.extent()) is None:
                return None
            left, most = inner
            return max(0, self._own_among(left - self._to_skip)), self._own_among(most)

    def reset(self) -> None:
        with self._lock:
            self._inner.reset()
            self._to_skip = self._shard

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            return stamp(
                "sharding",
                num_shards=self._shards,
                shard_index=self._shard,
                num_to_skip=self._to_skip,
                split_provider=self._inner.state_dict(),
            )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, "sharding", num_shards=self._shards, shard_index=self._shard)
        to_skip = saved_count(state, "num_to_skip", self._shards - 1)
        if "split_provider" not in state:
            raise StateMismatch('The state is damaged: it lacks "split_provider".')
        with self._lock:
            self._inner.load_state_dict(state["split_provider"])
            self._to_skip = to_skip
