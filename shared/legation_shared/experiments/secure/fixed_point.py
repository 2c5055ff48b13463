"""Turns tensors into whole numbers that add up exactly, and their sum back into a weighted mean. No I/O.

Each block of a model gets a scale that holds every site's largest value and keeps the digits of its smallest, with as
many limbs as that takes. So nothing is clipped. To choose it, the director learns how far the values of all sites
together reach, to a factor of 16. A block that no site has changed is not sent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.secure import wide
from legation_shared.experiments.secure.wide import LIMB_BITS, Wide
from legation_shared.experiments.weights import Layout, Segment

Vector = NDArray[Any]
MAX_LIMBS = 32
_STEP = 4  # bits, to which a reach is rounded
_NARROW, _BROAD = range(-216, 196, _STEP), range(-900, 1004, _STEP)  # exponents, without and with float64 tensors
_LEAST_EXPONENT, _MOST_EXPONENT = -1074, 1024  # the reach of a float64
_INTEGER_LIMBS = 4
_WEIGHT_BITS = 64  # after the point, of the examples that weigh integers


class Reach(NamedTuple):
    """The weighted values of a block are zero, or lie from 2**low up to 2**high in size."""

    low: int
    high: int
    is_changed: bool


class Scale(NamedTuple):
    exponent: int
    """Of the unit."""
    limbs: int
    """0 for a block that is not sent."""


@dataclass(frozen=True)
class Codec:
    """For the blocks of one job."""

    sites: int
    exponents: range

    @staticmethod
    def of(layouts: Sequence[Layout], sites: int) -> "Codec":
        is_broad = any(segment.dtype == np.float64 for layout in layouts for segment in layout.segments)
        return Codec(sites, _BROAD if is_broad else _NARROW)

    def reach(self, block: Segment, values: Vector, current: Vector | None, examples: float) -> Reach | None:
        """Measures a block's weighted values. No `current` stands for zeros.

        Returns None if a value is not finite, and `finite` must first take it out.
        """
        is_changed = bool(values.any()) if current is None else _differ(values, current)
        lowest, highest = self.exponents[0], self.exponents[-1]
        if not block.is_float:
            return Reach(highest, lowest, is_changed)
        sizes = np.abs(values if values.itemsize >= 4 else values.astype(np.float32))
        if not math.isfinite(largest := sizes.max()):
            return None
        if not largest:
            return Reach(highest, lowest, is_changed)
        smallest = sizes.min() or sizes[sizes > 0].min()
        weight = math.frexp(examples)[1]
        low = math.frexp(smallest)[1] + weight - 2  # each of the two mantissas may be as small as a half
        high = math.frexp(largest)[1] + weight
        if high > highest:
            raise InvalidArgument(f"A value times num_examples is over 2**{highest}, too large for a masked sum.")
        return Reach(max(low - low % _STEP, lowest), max(high + -high % _STEP, lowest), is_changed)

    @property
    def flags_in_a_block(self) -> int:
        return 2 * len(self.exponents) + 1

    def flags(self, reaches: Sequence[Reach]) -> NDArray[np.bool_]:
        """Truths whose "or" over the sites gives their joint reach, and nothing else."""
        low, high, is_changed = np.array(reaches, np.int64).reshape(-1, 3, 1).transpose(1, 0, 2)
        exponents = np.array(self.exponents)
        return np.hstack([exponents >= low, exponents <= high, is_changed > 0]).ravel()

    def scales(self, blocks: Sequence[Segment], flags: NDArray[np.bool_]) -> list[Scale]:
        """Chooses each block's scale, at the director, from the "or" of all sites' flags."""
        rows = flags.reshape(len(blocks), self.flags_in_a_block)
        count = len(self.exponents)
        lows = self.exponents[-1] - _STEP * (rows[:, :count].sum(axis=1) - 1)
        highs = self.exponents[0] + _STEP * (rows[:, count:-1].sum(axis=1) - 1)
        reaches = map(Reach, lows.tolist(), highs.tolist(), rows[:, -1].tolist())
        return [self._scale(block, reach) for block, reach in zip(blocks, reaches, strict=True)]

    def _scale(self, block: Segment, reach: Reach) -> Scale:
        if not reach.is_changed:
            return Scale(0, 0)
        if not block.is_float:
            return Scale(0, _INTEGER_LIMBS)
        bottom, top = self._bits_needed(block, reach)
        limbs = max(1, math.ceil((top - bottom) / LIMB_BITS))
        return Scale(top - LIMB_BITS * limbs, limbs)

    def _bits_needed(self, block: Segment, reach: Reach) -> tuple[int, int]:
        """Below the smallest value its digits, and above the largest room for the sum and its sign."""
        digits = 54 if block.dtype == np.float64 else 27
        return reach.low - digits, reach.high + (self.sites - 1).bit_length() + 1

    def fits(self, block: Segment, reach: Reach, scale: Scale) -> bool:
        """Whether a site can use the scale. A coarser one would tell the director how many are above a threshold."""
        if not scale.limbs:
            return not reach.is_changed
        if not block.is_float:
            return scale.limbs == _INTEGER_LIMBS
        bottom, top = self._bits_needed(block, reach)
        ceiling = scale.exponent + LIMB_BITS * scale.limbs
        return _LEAST_EXPONENT <= scale.exponent <= bottom and top <= ceiling <= _MOST_EXPONENT


def _differ(values: Vector, current: Vector) -> bool:
    bits = f"u{values.itemsize}"
    return values[:8].tobytes() != current[:8].tobytes() or not np.array_equal(values.view(bits), current.view(bits))


def finite(values: Vector) -> Vector:
    """With zeros for the model's own infinities, which the director puts back."""
    return np.where(np.isfinite(values), values, values.dtype.type(0))


def shape_of(block: Segment, scale: Scale) -> tuple[int, int]:
    """The shape of a block's encoded vector. After integers comes their weight."""
    return scale.limbs, (block.length if block.is_float else block.length + 1)


def encode(block: Segment, values: Vector, examples: float, scale: Scale) -> Wide:
    if not block.is_float:
        weight = max(1, round(Fraction(examples) * 2**_WEIGHT_BITS))
        return wide.from_ints([weight * number for number in (*values.tolist(), 1)], scale.limbs)
    weighted: Vector = values.astype(np.float64)
    if scale.limbs > 1:
        return wide.from_floats(weighted * examples, scale.exponent, scale.limbs)
    weighted *= math.ldexp(examples, -scale.exponent)
    return weighted.astype(np.int64).view(np.uint64).reshape(1, -1)


def decode(block: Segment, total: Wide, examples: float, scale: Scale) -> Vector:
    """The mean: of floats in float64, and of integers rounded to the nearest, with a tie going to the even one."""
    if not block.is_float:
        *sums, weight = wide.to_ints(total)
        return np.array([_rounded(number, weight) for number in sums], block.dtype)
    if scale.limbs > 1:
        return np.asarray(wide.to_floats(total, scale.exponent) / examples)
    mean: Vector = total[0].view(np.int64).astype(np.float64)
    mean *= math.ldexp(1 / examples, scale.exponent)
    return mean


def _rounded(number: int, divisor: int) -> int:
    """Divides to the nearest whole number, with a tie going to the even one."""
    quotient, remainder = divmod(number, divisor)
    rounds_up = 2 * remainder + quotient % 2 > divisor
    return quotient + 1 if rounds_up else quotient
