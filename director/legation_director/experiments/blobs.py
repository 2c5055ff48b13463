"""Bytes that are written once, in order, then read at will: in memory when small, otherwise on disk."""

import asyncio
import os
import tempfile
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import IO, TypeVar

from legation_shared.encoding import Buffer
from legation_shared.files import owner_only
from legation_shared.wire.flow import CHUNK_BYTES
from legation_shared.wire.framing import blank

T = TypeVar("T")
_INLINE_BYTES = 256 << 10


async def offload(size: int, work: Callable[[], T]) -> T:
    """Runs work on `size` bytes off the event loop, unless handing it over would cost more."""
    return work() if size <= _INLINE_BYTES else await asyncio.to_thread(work)


class Blob:
    size: int

    def append(self, data: Buffer) -> None:
        raise NotImplementedError

    def read(self, start: int, stop: int) -> Buffer:
        raise NotImplementedError

    async def pieces(self) -> AsyncIterator[Buffer]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self.read(start, min(start + CHUNK_BYTES, self.size))

    def save(self, path: Path, header: bytes = b"") -> None:
        """Makes `header` and the bytes durable at `path`, but for the entry in its folder."""
        with open(path, "wb", opener=owner_only) as file:
            file.write(header)
            for start in range(0, self.size, CHUNK_BYTES):
                file.write(self.read(start, min(start + CHUNK_BYTES, self.size)))
            file.flush()
            os.fsync(file)


class MemoryBlob(Blob):
    def __init__(self, size: int) -> None:
        self.size, self.data, self._filled = size, blank(size), 0

    def append(self, data: Buffer) -> None:
        start, self._filled = self._filled, self._filled + len(data)
        self.data[start : self._filled] = data

    def read(self, start: int, stop: int) -> Buffer:
        return self.data[start:stop]


class FileBlob(Blob):
    """It stays readable after its file is deleted. Not memory-mapped, so that it takes no resident memory."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file, self._offset, self.size = file, offset, size
        weakref.finalize(self, file.close)

    @staticmethod
    def create(path: Path, size: int, header: bytes = b"") -> "FileBlob":
        blob = FileBlob(open(path, "w+b", buffering=0, opener=owner_only), len(header), size)  # noqa: SIM115
        blob.append(header)
        return blob

    @staticmethod
    def temporary(folder: Path, size: int) -> "FileBlob":
        return FileBlob(tempfile.TemporaryFile(dir=folder, buffering=0), 0, size)

    @staticmethod
    def open(path: Path, offset: int = 0) -> "FileBlob":
        return FileBlob(open(path, "rb", buffering=0), offset, path.stat().st_size - offset)

    def append(self, data: Buffer) -> None:
        while data:
            data = memoryview(data)[self._file.write(data) :]

    def read(self, start: int, stop: int) -> Buffer:
        data = os.pread(self._file.fileno(), stop - start, self._offset + start)
        if len(data) < stop - start:
            raise OSError(f"{self._file.name} is cut short")
        return data

    def save(self, path: Path, header: bytes = b"") -> None:
        if str(self._file.name) == str(path):
            os.fsync(self._file)
        else:
            super().save(path, header)
