"""How updates become the next model.

A strategy is three pure functions over float64 vectors. `combine` and `step` see one slice of the model at
a time, so they treat each coordinate on its own; whatever spans the model is decided in `shares`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from legation_shared.errors import InvalidArgument, choices

Vector = NDArray[Any]
LARGEST_CHANGE = 1e100  # of one number, in `gram`: larger ones would overflow when squared and summed
_FEW_SITES = 12  # up to which sorting whole rows against each other beats sorting each short column
_SLACK = 1e-9  # keeps a product that should be whole from being rounded the wrong way


@dataclass(frozen=True)
class Strategy:
    slots: ClassVar[int] = 0
    """How many numbers it remembers for each coordinate. They start at zero."""

    @property
    def needs_only_the_mean(self) -> bool:
        """Whether it combines as FedAvg does, and so can do without the sites' own updates."""
        return (type(self).combine, type(self).shares) == (Strategy.combine, Strategy.shares)

    @property
    def takes_steps(self) -> bool:
        """Whether it has a `step`."""
        return self.slots > 0

    def check_sites(self, count: int) -> None:
        """Refuses a round of `count` sites if the rule could not do what it is for."""

    def outliers(self, count: int) -> int:
        """How many of `count` values it ignores at each end of a coordinate."""
        return 0

    def for_statistics(self) -> "Strategy":
        """The rule for the tensors that are not learned: integers and BatchNorm statistics."""
        return self

    def shares(self, counts: Vector, gram: Callable[[], Vector]) -> Vector:
        """Each site's share. `gram()` gives the inner products of the sites' changes to the learned tensors."""
        return np.asarray(counts / counts.sum())

    def combine(self, updates: Sequence[Vector], shares: Vector) -> Vector:
        """The updates may be of any dtype."""
        (first, share), *others = ((update, share) for update, share in zip(updates, shares, strict=True) if share)
        if first.dtype == np.float64:
            # With no wider type to hide rounding in, only this form returns equal updates unchanged.
            return np.asarray(first + sum(((update - first) * share for update, share in others), 0.0))
        total = _scaled(first, share)
        for update, share in others:
            total += _scaled(update, share)
        return total

    def step(self, current: Vector, combined: Vector, slots: Vector, first: bool) -> tuple[Vector, Sequence[Vector]]:
        """The next weights and slots. Called only for learned tensors, and only if it `takes_steps`."""
        raise NotImplementedError

    def _require(self, name: str, low: float, high: float = math.inf, *, above: bool = False) -> None:
        value = getattr(self, name)
        if not isinstance(value, int | float) or not low <= value < high or (above and value == low):
            bounds = f"above {low}" if above else f"at least {low}"
            if high < math.inf:
                bounds += f" and below {high}"
            raise InvalidArgument(f"{type(self).__name__}: {name} is {value!r}; expected a number {bounds}.")


def _scaled(update: Vector, share: float) -> Vector:
    """In float64. Two steps are quicker than a multiplication that converts."""
    scaled = update.astype(np.float64)
    scaled *= share
    return scaled


@dataclass(frozen=True)
class FedAvg(Strategy):
    """The mean, weighted by examples (McMahan et al., 2017)."""


@dataclass(frozen=True)
class Scaffold(Strategy):
    """FedAvg with control variates against drift (Karimireddy et al., 2020, option II), weighted by examples.

    `train` must call `site.correct(model, lr)` after each step. `lr` here is the global step size.
    """

    lr: float = 1.0

    def __post_init__(self) -> None:
        self._require("lr", 0, above=True)

    @property
    def takes_steps(self) -> bool:
        return self.lr != 1

    def step(self, current: Vector, combined: Vector, slots: Vector, first: bool) -> tuple[Vector, Sequence[Vector]]:
        return current + self.lr * (combined - current), []


@dataclass(frozen=True)
class FedAvgM(Strategy):
    """FedAvg with server momentum (Hsu et al., 2019)."""

    lr: float = 1.0
    momentum: float = 0.9
    slots = 1

    def __post_init__(self) -> None:
        self._require("lr", 0, above=True)
        self._require("momentum", 0, 1)

    def step(self, current: Vector, combined: Vector, slots: Vector, first: bool) -> tuple[Vector, Sequence[Vector]]:
        velocity = self.momentum * slots[0] + (combined - current)
        return current + self.lr * velocity, [velocity]


@dataclass(frozen=True)
class FedAdagrad(Strategy):
    """Algorithm 2 of Reddi et al., 2021: no bias correction, and the second moment starts at tau squared."""

    lr: float = 0.01
    beta1: float = 0.0
    tau: float = 1e-3
    slots = 2

    def __post_init__(self) -> None:
        for name in asdict(self):
            if name.startswith("beta"):
                self._require(name, 0, 1)
            else:
                self._require(name, 0, above=True)

    def _second_moment(self, before: Any, square: Vector) -> Any:
        return before + square

    def step(self, current: Vector, combined: Vector, slots: Vector, first: bool) -> tuple[Vector, Sequence[Vector]]:
        change = combined - current
        m = self.beta1 * slots[0] + (1 - self.beta1) * change
        v = self._second_moment(self.tau**2 if first else slots[1], change * change)
        return current + self.lr * m / (np.sqrt(v) + self.tau), [m, v]


@dataclass(frozen=True)
class FedAdam(FedAdagrad):
    """From the same algorithm as FedAdagrad."""

    beta1: float = 0.9
    beta2: float = 0.99

    def _second_moment(self, before: Any, square: Vector) -> Any:
        return self.beta2 * before + (1 - self.beta2) * square


@dataclass(frozen=True)
class FedYogi(FedAdam):
    """From the same algorithm as FedAdagrad."""

    def _second_moment(self, before: Any, square: Vector) -> Any:
        return before - (1 - self.beta2) * square * np.sign(before - square)


def _middle_mean(updates: Sequence[Vector], cut: int) -> Vector:
    """The mean of each coordinate without its `cut` lowest and highest values."""
    rows = [update.astype(np.float64) for update in updates]
    if cut and len(rows) > _FEW_SITES:
        rows = list(np.sort(np.stack(rows, axis=1), axis=1).T)
    elif cut:  # an odd-even transposition sort
        for turn in range(len(rows)):
            for at in range(turn % 2, len(rows) - 1, 2):
                rows[at : at + 2] = np.minimum(rows[at], rows[at + 1]), np.maximum(rows[at], rows[at + 1])
    kept = rows[cut : len(rows) - cut]
    return FedAvg().combine(kept, np.full(len(kept), 1 / len(kept)))


@dataclass(frozen=True)
class Median(Strategy):
    """The median of each coordinate, unweighted (Yin et al., 2018)."""

    def outliers(self, count: int) -> int:
        return (count - 1) // 2

    def combine(self, updates: Sequence[Vector], shares: Vector) -> Vector:
        return _middle_mean(updates, self.outliers(len(updates)))


@dataclass(frozen=True)
class TrimmedMean(Strategy):
    """Drops the share `trim` of the sites, rounded down, at each end of each coordinate (Yin et al., 2018)."""

    trim: float = 0.2

    def __post_init__(self) -> None:
        self._require("trim", 0, 0.5)

    def check_sites(self, count: int) -> None:
        if self.trim and not self.outliers(count):
            least = f"trim={math.ceil(100 / count) / 100:g}, " if count > 2 else ""
            raise InvalidArgument(
                f"TrimmedMean(trim={self.trim:g}) would trim nothing in a round of {count} site(s); it needs "
                f"{math.ceil(1 / self.trim - _SLACK)}. Use {least}more sites, or a higher min_sites."
            )

    def outliers(self, count: int) -> int:
        return int(self.trim * count + _SLACK)

    def combine(self, updates: Sequence[Vector], shares: Vector) -> Vector:
        return _middle_mean(updates, self.outliers(len(updates)))


def _squared_distances(gram: Vector) -> Vector:
    return np.asarray(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0))


@dataclass(frozen=True)
class GeometricMedian(Strategy):
    """The point nearest to all updates, weighted by examples, by smoothed Weiszfeld (Pillutla et al., 2022)."""

    def for_statistics(self) -> Strategy:
        return Median()

    def shares(self, counts: Vector, gram: Callable[[], Vector]) -> Vector:
        products = gram()
        shares, settled = _weiszfeld(products, counts, counts / counts.sum(), 1000)
        if not settled:  # wild updates have put the mean too far out, so start from the most central update
            start = np.zeros(len(counts))
            start[_most_central(products, counts)] = 1
            shares, settled = _weiszfeld(products, counts, start, 50_000)
        too_far = products.diagonal() >= LARGEST_CHANGE**2  # their true distances are unknown
        if not settled or 2 * counts[too_far].sum() >= counts.sum():
            raise InvalidArgument(
                "The geometric median cannot be found: about half of the examples lie behind wild updates. Leave "
                "those sites out, or use Median()."
            )
        shares[too_far] = 0
        return np.asarray(shares / shares.sum()) if too_far.any() else shares

    def combine(self, updates: Sequence[Vector], shares: Vector) -> Vector:
        if updates[0].dtype != np.float64:
            return super().combine(updates, shares)
        order = np.argsort(-shares, kind="stable")  # differences are taken from the first, which must not be wild
        return super().combine([updates[at] for at in order], shares[order])


def _weighted_median(values: Vector, counts: Vector) -> float:
    order = values.argsort()
    return float(values[order][(counts[order].cumsum() > counts.sum() / 2).argmax()])


def _most_central(products: Vector, counts: Vector) -> int:
    """The update with the smallest ball around it that holds most of the examples."""
    return int(np.argmin([_weighted_median(row, counts) for row in _squared_distances(products)]))


def _weiszfeld(products: Vector, counts: Vector, shares: Vector, steps: int) -> tuple[Vector, bool]:
    """The shares after at most `steps` steps, and whether the point that they stand for has come to rest."""
    typical = _weighted_median(products.diagonal(), counts)
    smoothing = 1e-7 * math.sqrt(typical) or 1e-30
    for _ in range(steps):
        inner = products @ shares
        distances = np.maximum(np.sqrt(np.maximum(shares @ inner - 2 * inner + products.diagonal(), 0)), smoothing)
        pull = counts / distances
        before, shares = shares, pull / pull.sum()
        if (abs(shares - before) <= 1e-10 * shares).all():
            return shares, True
    step = shares - before
    moved = math.sqrt(max(step @ products @ step, 0))
    return shares, bool(moved <= 1e-6 * max(_weighted_median(distances, counts), math.sqrt(typical)))


@dataclass(frozen=True)
class Krum(Strategy):
    """The update nearest its n - byzantine - 2 neighbours, or the `keep` best averaged (Blanchard et al., 2017)."""

    byzantine: int = 1
    keep: int = 1

    def __post_init__(self) -> None:
        self._require("byzantine", 0)
        self._require("keep", 1)

    def check_sites(self, count: int) -> None:
        needed = int(max(2 * self.byzantine + 3, self.keep + self.byzantine))
        if count < needed:
            raise InvalidArgument(f"Krum needs {needed} sites in a round, but one may have {count}.")

    def for_statistics(self) -> Strategy:
        return Median()

    def shares(self, counts: Vector, gram: Callable[[], Vector]) -> Vector:
        nearest = np.sort(_squared_distances(gram()), axis=1)[:, 1 : len(counts) - int(self.byzantine) - 1]
        shares = np.zeros(len(counts))
        shares[nearest.sum(axis=1).argsort(kind="stable")[: int(self.keep)]] = 1 / int(self.keep)
        return shares


_KINDS = {
    kind.__name__: kind
    for kind in (FedAvg, FedAvgM, FedAdagrad, FedAdam, FedYogi, Median, TrimmedMean, GeometricMedian, Krum, Scaffold)
}


def describe_strategy(strategy: Any) -> tuple[str, dict[str, float]]:
    if type(strategy) not in _KINDS.values():
        raise InvalidArgument(
            f"The strategy is {strategy!r}; expected one from legation.strategies, such as FedAvg(). The director "
            "runs no code of yours: for another rule, call fed.open in a loop and aggregate in the notebook."
        )
    return type(strategy).__name__, asdict(strategy)


def build_strategy(name: str, settings: dict[str, Any]) -> Strategy:
    if name not in _KINDS:
        raise InvalidArgument(f'There is no strategy "{name}". {choices(name, _KINDS)}')
    try:
        return _KINDS[name](**settings)
    except TypeError as error:
        raise InvalidArgument(str(error)) from None
