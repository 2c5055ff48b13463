"""Reads many places of a byte buffer at once."""

from typing import Any

import numpy as np

from legation_shared.order.indices import Indices

PADDING = 16  # bytes after the last record, so that a read of a whole word there stays inside
_LONG_BYTES = 2048
_FEW = 100  # spans, for which NumPy's calls cost more than a loop


def words(buffer: Any, dtype: str) -> Any:
    """A view whose item i is the number that starts at byte i."""
    return np.ndarray(len(buffer) - np.dtype(dtype).itemsize + 1, dtype, buffer, strides=(1,))


def windows(buffer: Any, size: int) -> Any:
    """A view whose item i is the `size` bytes from byte i."""
    return words(buffer, f"V{size}")


def pieces(buffer: Any, starts: Indices, stops: Indices) -> list[bytes]:
    sizes = stops - starts
    if len(sizes) and 0 < sizes[0] < 4096 and (sizes == sizes[0]).all():
        return list(windows(buffer, sizes[0])[starts].tolist())
    view = buffer.data
    return [view[start:stop].tobytes() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def joined(buffer: Any, starts: Indices, stops: Indices) -> Any:
    """The spans end to end, as a new array of bytes."""
    sizes = stops - starts
    if len(sizes) and sizes[0] and (sizes == sizes[0]).all():
        return windows(buffer, sizes[0])[starts].view(np.uint8)
    whole = np.empty(sizes.sum(), np.uint8)
    copy_spans(buffer, starts, sizes, whole, sizes.cumsum() - sizes)
    return whole


def copy_spans(buffer: Any, starts: Indices, sizes: Indices, target: Any, places: Indices) -> None:
    """Writes each span at its place in `target`.

    A span of n to 2n bytes is covered by its first n and its last n. So NumPy copies those from all such spans
    at once, for each power of two. Long spans are worth a step of Python each.
    """
    if len(sizes) < _FEW:
        _copy_each(buffer, starts, sizes, target, places)
        return
    powers = np.frexp(np.minimum(sizes, _LONG_BYTES))[1]
    for power in np.flatnonzero(np.bincount(powers)[1:]) + 1:
        which = np.flatnonzero(powers == power)
        here, lengths, there = starts.take(which), sizes.take(which), places.take(which)
        if (width := lengths.min()) >= _LONG_BYTES:
            _copy_each(buffer, here, lengths, target, there)
            continue
        cells, slots = windows(buffer, width), windows(target, width)
        slots[there] = cells[here]
        if (rest := lengths - width).any():
            slots[there + rest] = cells[here + rest]


def _copy_each(buffer: Any, starts: Indices, sizes: Indices, target: Any, places: Indices) -> None:
    source, sink = memoryview(buffer), memoryview(target)
    for start, size, place in zip(starts.tolist(), sizes.tolist(), places.tolist(), strict=True):
        sink[place : place + size] = source[start : start + size]
