"""Arrays of positions and of sample indices."""

import numpy as np
from numpy.typing import NDArray

from legation_shared.errors import OutOfRange

Indices = NDArray[np.int64]


def check_range(indices: Indices, length: int) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= length):
        bad = indices[(indices < 0) | (indices >= length)][0]
        raise OutOfRange(f"Index {bad} is out of range for a dataset of {length} samples.")


def from_start(index: int, length: int) -> int:
    """A negative index counts from the end, as in a list."""
    if not -length <= index < length:
        raise OutOfRange(f"Index {index} is out of range for a dataset of {length} samples.")
    return index % length
