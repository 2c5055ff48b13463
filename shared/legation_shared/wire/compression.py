"""Zstandard, with a bound on what it may unpack to."""

import zstandard

from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument

_LEVEL = 1  # higher ones gain a few percent on filtered data, at several times the cost


def compress(data: Buffer) -> bytes:
    return zstandard.ZstdCompressor(_LEVEL).compress(data)


def decompress_into(data: Buffer, target: memoryview) -> memoryview:
    """Refuses data that unpacks to anything else than the target's size, without unpacking the excess."""
    filled = 0
    try:
        with zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True) as reader:
            while filled < len(target) and (count := reader.readinto(target[filled:])):
                filled += count
            if filled == len(target) and not reader.read(1):
                return target
    except zstandard.ZstdError:
        pass
    raise InvalidArgument(f"Received compressed data that does not unpack to its stated {len(target):,} bytes.")
