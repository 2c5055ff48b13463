"""Reversible filters that make an array's bytes easier to compress."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from legation_protos.v1.data_pb2 import ByteFilter
from legation_shared.encoding import Buffer, raw_bytes
from legation_shared.errors import InvalidArgument

_MOST_CHANNELS = 4
_MOST_PLANES = 1024
_BIAS = 128  # keeps the higher bytes of a small negative difference at zero
_LONG_LAG = 16  # from which adding whole rows is faster than cumsum


def candidates(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Iterator[ByteFilter]:
    """Yields the filters worth trying on an array, the cheapest first."""
    width = dtype.itemsize
    yield ByteFilter()
    if width in (2, 4, 8):
        yield ByteFilter(planes=width)
    if len(shape) == 2 and 1 < shape[1] <= _MOST_PLANES // width:  # a table, column by column
        yield ByteFilter(planes=shape[1] * width)
    if dtype.kind not in "iu" or len(shape) < 3:
        return
    has_channels = len(shape) > 3 and shape[-1] <= _MOST_CHANNELS
    channels = shape[-1] if has_channels else 1
    line = shape[-2] * channels if has_channels else shape[-1]
    for lags in ([line], [channels, line]):
        yield ByteFilter(width=width, lags=lags, planes=width)
        if channels > 1:
            yield ByteFilter(width=width, lags=lags, channels=channels, planes=width * channels)


def applied(how: ByteFilter, data: Buffer) -> Buffer:
    values: Any = np.frombuffer(data, f"u{how.width or 1}")
    for lag in how.lags:
        before, values = values, np.empty_like(values)
        values[:lag] = before[:lag]
        np.subtract(before[lag:], before[:-lag], out=values[lag:])
    for channel in range(how.channels - 1, 0, -1):
        values[channel :: how.channels] -= values[channel - 1 :: how.channels]
    if how.lags:
        values += _BIAS
    return raw_bytes(values.view(np.uint8).reshape(-1, how.planes or 1).T)


def undo(how: ByteFilter, data: memoryview) -> None:
    """Reverses a filter, in place."""
    _check(how, len(data))
    raw = np.frombuffer(data, np.uint8)
    if how.planes > 1:
        for at, plane in enumerate(raw.reshape(how.planes, -1).copy()):
            raw[at :: how.planes] = plane
    values = raw.view(f"u{how.width or 1}")
    if how.lags:
        values -= _BIAS
    for channel in range(1, how.channels):
        values[channel :: how.channels] += values[channel - 1 :: how.channels]
    for lag in how.lags:
        _add_up(values.reshape(-1, lag))


def _add_up(rows: Any) -> None:
    """A running sum down the rows, in place. NumPy's own takes one number at a time."""
    if rows.shape[1] < _LONG_LAG or len(rows) < 4:
        np.cumsum(rows, axis=0, dtype=rows.dtype, out=rows)
        return
    # Within runs of rows, all runs at once, and then from run to run.
    run = math.isqrt(len(rows))
    for at in range(1, run):
        later = rows[at::run]
        later += rows[at - 1 :: run][: len(later)]
    for start in range(run, len(rows), run):
        rows[start : start + run] += rows[start - 1]


def _check(how: ByteFilter, size: int) -> None:
    width = how.width or 1
    units = [how.planes or 1, width * (how.channels or 1), *(width * lag for lag in how.lags)]
    is_known = width in (1, 2, 4, 8) and len(how.lags) <= 2 and how.channels <= _MOST_CHANNELS
    if not (size and is_known and how.planes <= _MOST_PLANES and all(unit and not size % unit for unit in units)):
        raise InvalidArgument("Received a part with a filter that does not fit its size.")
