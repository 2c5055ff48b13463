"""Checksums of stored bytes. They find damage, not forgery."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

import google_crc32c
import numpy as np

from legation_shared.encoding import Buffer
from legation_shared.errors import Damaged
from legation_shared.files import replacing

CHECKED_VERSION = 2
_HEADER_BYTES = 5  # the version and the CRC
_BLOCK_BYTES = 1 << 18  # stays in a core's cache between reading and summing


class Checksum(NamedTuple):
    """The length and the CRC-32C of some bytes. `Checksum()` is that of none."""

    size: int = 0
    crc: int = 0

    def extended(self, data: Buffer) -> "Checksum":
        """The checksum once `data` has been added."""
        return Checksum(self.size + len(data), google_crc32c.extend(self.crc, np.frombuffer(data, np.uint8)))

    @staticmethod
    def of(buffers: Iterable[Buffer]) -> "Checksum":
        checksum = Checksum()
        for buffer in buffers:
            checksum = checksum.extended(buffer)
        return checksum

    @staticmethod
    def of_file(path: Path) -> "Checksum":
        with open(path, "rb", buffering=0) as file:
            return Checksum.of(_blocks(file))


def _blocks(file: IO[bytes]) -> Iterable[bytes]:
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


def _header(path: Path, content: list[Buffer]) -> bytes:
    crc = Checksum.of([path.name.encode(), *content]).crc
    return bytes([CHECKED_VERSION]) + crc.to_bytes(4)


def write_checked(path: Path, buffers: list[Buffer]) -> None:
    """Writes the byte 2, a CRC of the file's name and content, and the content."""
    with replacing(path) as file:
        file.writelines([_header(path, buffers), *buffers])


def checked_content(path: Path, data: bytes) -> bytes:
    """The content, given all that `write_checked` wrote at `path`."""
    content = data[_HEADER_BYTES:]
    if data[:_HEADER_BYTES] != _header(path, [content]):
        raise Damaged(f"{path} is damaged, or a later release wrote it.")
    return content
