"""Vectors of whole numbers modulo 2**(64 k), in two's complement. No I/O.

A vector is a uint64 array with a row for each of the k limbs, the least significant first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Wide = NDArray[np.uint64]
LIMB_BITS = 64


def add(total: Wide, term: Wide) -> None:
    """In place."""
    total += term
    if len(total) > 1:
        carries = total < term
        for limb in range(1, len(total)):
            total[limb] += carries[limb - 1]
            carries[limb] |= carries[limb - 1] & (total[limb] == 0)


def subtract(total: Wide, term: Wide) -> None:
    """In place."""
    if len(total) > 1:
        add(total, _negated(term))
    else:
        total -= term


def _negated(vector: Wide) -> Wide:
    one = np.zeros_like(vector)
    one[0] = 1
    add(one, ~vector)
    return one


def from_floats(values: NDArray[np.float64], exponent: int, limbs: int) -> Wide:
    """In units of 2**exponent, rounded toward zero. They must fit."""
    rest, vector = np.abs(values), np.empty((limbs, len(values)), np.uint64)
    for limb in reversed(range(limbs)):
        digits = np.floor(np.ldexp(rest, -exponent - LIMB_BITS * limb))
        rest -= np.ldexp(digits, exponent + LIMB_BITS * limb)
        vector[limb] = digits
    return np.where(values < 0, _negated(vector), vector)


def to_floats(vector: Wide, exponent: int) -> NDArray[Any]:
    is_negative = vector[-1].view(np.int64) < 0
    magnitudes = np.where(is_negative, _negated(vector), vector).astype(np.float64)
    total = sum(np.ldexp(digits, exponent + LIMB_BITS * limb) for limb, digits in enumerate(magnitudes))
    return np.where(is_negative, np.negative(total), total)


def from_ints(numbers: Sequence[int], limbs: int) -> Wide:
    data = b"".join(number.to_bytes(8 * limbs, "little", signed=True) for number in numbers)
    return np.frombuffer(data, np.uint64).reshape(-1, limbs).T.copy()


def to_ints(vector: Wide) -> list[int]:
    data, size = vector.T.tobytes(), 8 * len(vector)
    return [int.from_bytes(data[at : at + size], "little", signed=True) for at in range(0, len(data), size)]


def to_digits(vector: Wide) -> NDArray[np.int64]:
    """The low and the high half of each limb. Digits can be added up without a carry."""
    return np.stack([vector & np.uint64(0xFFFFFFFF), vector >> np.uint64(32)]).astype(np.int64)


def from_digits(digits: NDArray[np.int64]) -> Wide:
    """Takes a sum of what `to_digits` gives."""
    vector, high = digits.astype(np.uint64)
    carried = np.zeros_like(vector)
    carried[1:] = high[:-1] >> np.uint64(32)
    add(vector, high << np.uint64(32))
    add(vector, carried)
    return np.asarray(vector)
