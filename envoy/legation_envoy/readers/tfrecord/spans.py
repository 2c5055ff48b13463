"""Reads many places of a byte buffer at once."""

from typing import Any

import numpy as np

from legation_shared.data.descriptor import Indices

PADDING = bytes(16)  # after the last record, so that a read of a whole word there stays inside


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
    if (total := sizes.sum()) < 48 * len(sizes):
        return buffer.take(np.repeat(stops - sizes.cumsum(), sizes) + np.arange(total))
    # Slices of bytes are quicker to make than those of a memoryview, but cost a copy.
    view = buffer.tobytes() if len(buffer) < 1024 * len(sizes) else buffer.data
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return np.frombuffer(bytearray().join([view[start:stop] for start, stop in spans]), np.uint8)
