"""Compresses a part of a stream without loss, with a filter for each array that is chosen by trial."""

import math
import time
from collections.abc import Iterator
from typing import Any

from legation_protos.v1.data_pb2 import ByteFilter, Packed
from legation_shared.encoding import PREFIX, Buffer, arrays_in
from legation_shared.errors import InvalidArgument
from legation_shared.streams import filters
from legation_shared.wire.compression import compress, decompress_into
from legation_shared.wire.framing import MAX_FRAME_BYTES, Incoming, blank, framed, unframed

_LEAST_BYTES = 4096  # of a part, or of an array that gets a filter
_TRIAL_BYTES = 96 << 10
_PARTS_BETWEEN_TRIALS = 64
_SMALL_FIRST_PARTS = 3  # each gets a trial, as they say little of the data
_FIELDS_TOLD_APART = 64
_WORTHWHILE = 0.96  # of the size without it, below which a costlier filter is taken


class Packer:
    """For the parts of one stream, in turn."""

    def __init__(self) -> None:
        self._choices: dict[tuple[Any, ...], int | None] = {}
        self._parts = 0

    def pack(self, buffers: list[Buffer]) -> list[Buffer]:
        """Takes an encoded part, and returns what travels in its place."""
        if sum(map(len, buffers)) < _LEAST_BYTES:
            return buffers
        began = time.perf_counter()
        data = memoryview(buffers[0] if len(buffers) == 1 else b"".join(buffers))
        self._parts += 1
        if self._parts <= _SMALL_FIRST_PARTS or not self._parts % _PARTS_BETWEEN_TRIALS:
            self._choices.clear()
        packed, contents = Packed(), []
        for region, how in self._regions(data):
            content = region if how is None else compress(filters.applied(how, region))
            packed.regions.add(size=len(region), packed_size=len(content), filter=how)
            contents.append(content)
        packed.seconds = time.perf_counter() - began
        return [framed(packed), *contents]

    def _regions(self, data: memoryview) -> Iterator[tuple[memoryview, ByteFilter | None]]:
        """Yields the large arrays and what lies between them, each with its filter or None to stay plain."""
        done = 0
        large = [(start, array) for start, array in arrays_in(data) if array.nbytes >= _LEAST_BYTES]
        for number, (start, array) in enumerate(large):
            if start > done:
                yield data[done:start], ByteFilter()
            done = start + array.nbytes
            yield data[start:done], self._filter_for(min(number, _FIELDS_TOLD_APART), array, data[start:done])
        if done < len(data):
            yield data[done:], ByteFilter()

    def _filter_for(self, number: int, array: Any, data: memoryview) -> ByteFilter | None:
        options = list(filters.candidates(array.dtype, array.shape))
        key = number, array.dtype, len(options)
        if key not in self._choices:
            self._choices[key] = _best(options, data)
        choice = self._choices[key]
        return None if choice is None else options[choice]


def _best(options: list[ByteFilter], data: memoryview) -> int | None:
    """Picks a filter by trying each on a stretch from the middle, since an image's edge is often blank."""
    unit = math.lcm(*(max(how.planes, 1) for how in options), *(how.width * lag for how in options for lag in how.lags))
    length = max(_TRIAL_BYTES // unit, 2) * unit
    start = max(len(data) - length, 0) // 2 // unit * unit
    sample = data[start : start + length]
    best, smallest = None, len(sample)
    for at, how in enumerate(options):
        if (size := len(compress(filters.applied(how, sample)))) < _WORTHWHILE * smallest:
            best, smallest = at, size
    return best


def receive_part(incoming: Incoming) -> tuple[Buffer, Packed | None]:
    """Reads the next encoded part. Returns it, and how it was packed, if it was."""
    frame = incoming.frame()
    if PREFIX.unpack_from(frame)[1]:
        return frame, None
    packed = unframed(Packed, frame)
    if max(sum(own.size for own in packed.regions), sum(own.packed_size for own in packed.regions)) > MAX_FRAME_BYTES:
        raise InvalidArgument(f"A packed part is over the limit of {MAX_FRAME_BYTES:,} bytes.")
    data = blank(sum(region.size for region in packed.regions))
    done = 0
    for region in packed.regions:
        target = data[done : done + region.size]
        content = incoming.read(region.packed_size)
        done += region.size
        if region.HasField("filter"):
            filters.undo(region.filter, decompress_into(content, target))
        elif region.size == region.packed_size:
            target[:] = content
        else:
            raise InvalidArgument("Received a malformed part: a plain stretch has two sizes.")
    return data, packed
