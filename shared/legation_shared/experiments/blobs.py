"""Bytes that are written once, in order, then read at will: in memory when small, otherwise on disk."""

import asyncio
import bisect
import hashlib
import itertools
import os
import tempfile
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeVar

from legation_shared.checksums import Checksum
from legation_shared.encoding import Buffer
from legation_shared.errors import Damaged
from legation_shared.files import owner_only
from legation_shared.wire.flow import CHUNK_BYTES
from legation_shared.wire.framing import blank

T = TypeVar("T")
_INLINE_BYTES = 256 << 10


async def offload(size: int, work: Callable[[], T]) -> T:
    """Runs work on `size` bytes off the event loop, unless handing it over would cost more."""
    return work() if size <= _INLINE_BYTES else await asyncio.to_thread(work)


def spans(size: int, length: int = CHUNK_BYTES) -> Iterator[tuple[int, int]]:
    """Where each block of that many bytes starts and stops."""
    return ((start, min(start + length, size)) for start in range(0, size, length))


class Blob:
    size: int

    def append(self, data: Buffer) -> None:
        raise NotImplementedError

    def read(self, start: int, stop: int) -> Buffer:
        raise NotImplementedError

    def chunks(self, length: int = CHUNK_BYTES) -> Iterator[Buffer]:
        """All the bytes, in order."""
        for start, stop in spans(self.size, length):
            yield self.read(start, stop)

    def verify(self) -> None:
        """Raises Damaged unless the bytes are those that were written."""

    def save(self, path: Path, header: bytes = b"") -> Checksum:
        """Makes `header` and the bytes durable at `path`, but for the entry in its folder."""
        checksum = Checksum()
        with open(path, "wb", opener=owner_only) as file:
            for chunk in itertools.chain([header], self.chunks()):
                checksum = checksum.extended(chunk)
                file.write(chunk)
            file.flush()
            os.fsync(file)
        return checksum


class MemoryBlob(Blob):
    def __init__(self, size: int) -> None:
        self.size = size
        self.data = blank(size)
        self._filled = 0

    @staticmethod
    def of(data: Buffer) -> "MemoryBlob":
        blob = MemoryBlob(len(data))
        blob.append(data)
        return blob

    def append(self, data: Buffer) -> None:
        start = self._filled
        self._filled += len(data)
        self.data[start : self._filled] = data

    def read(self, start: int, stop: int) -> Buffer:
        return self.data[start:stop]


class PiecesBlob(Blob):
    """In memory, in the pieces that it arrived in, which saves a copy. They must not change afterwards."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.pieces: list[Buffer] = []
        self._starts = [0]

    @staticmethod
    async def filled(size: int, pieces: AsyncIterator[Buffer]) -> "PiecesBlob":
        blob = PiecesBlob(size)
        async for piece in pieces:
            blob.append(piece)
        return blob

    def append(self, data: Buffer) -> None:
        self.pieces.append(memoryview(data))
        self._starts.append(self._starts[-1] + len(data))

    def read(self, start: int, stop: int) -> Buffer:
        first = bisect.bisect_right(self._starts, start) - 1
        after = bisect.bisect_left(self._starts, stop)
        cuts = [
            self.pieces[at][max(0, start - self._starts[at]) : stop - self._starts[at]] for at in range(first, after)
        ]
        return cuts[0] if len(cuts) == 1 else b"".join(cuts)

    def chunks(self, length: int = CHUNK_BYTES) -> Iterator[Buffer]:
        for piece in self.pieces:
            yield from (piece[start : start + length] for start in range(0, len(piece), length))


class JoinedBlob(Blob):
    """Several, end to end. It is only ever read in order."""

    def __init__(self, parts: Sequence[Blob]) -> None:
        self._parts = parts
        self.size = sum(part.size for part in parts)

    def chunks(self, length: int = CHUNK_BYTES) -> Iterator[Buffer]:
        for part in self._parts:
            yield from part.chunks(length)


class FileBlob(Blob):
    """In an open file, which may be deleted meanwhile. Not memory-mapped, so that it takes no resident memory."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file, self._offset, self.size = file, offset, size
        weakref.finalize(self, file.close)

    @staticmethod
    def temporary(folder: Path, size: int) -> "FileBlob":
        return FileBlob(tempfile.TemporaryFile(dir=folder, buffering=0), 0, size)

    def append(self, data: Buffer) -> None:
        while data:
            data = memoryview(data)[self._file.write(data) :]

    def read(self, start: int, stop: int) -> Buffer:
        data = os.pread(self._file.fileno(), stop - start, self._offset + start)
        if len(data) < stop - start:
            raise self._cut_short()
        return data

    def _cut_short(self) -> Exception:
        return OSError("a temporary file is cut short")


class StoredBlob(FileBlob):
    """The last `size` bytes of a named file. Each pass over `chunks` checks the whole file."""

    def __init__(self, path: Path, file: IO[bytes], size: int, header_size: int, checksum: Checksum) -> None:
        super().__init__(file, header_size, size)
        self._path, self._checksum = path, checksum

    @staticmethod
    def create(path: Path, size: int, header: bytes = b"") -> "StoredBlob":
        file = open(path, "w+b", buffering=0, opener=owner_only)  # noqa: SIM115 (the blob closes it)
        blob = StoredBlob(path, file, size, len(header), Checksum())
        blob.append(header)
        return blob

    @staticmethod
    def open(path: Path, checksum: Checksum | None, size: int | None = None) -> "StoredBlob":
        """`checksum` is the whole file's, if one is on record. Without `size`, the file has no header."""
        if checksum is None or not path.exists() or path.stat().st_size != checksum.size:
            raise _damaged(path)
        size = checksum.size if size is None else size
        return StoredBlob(path, open(path, "rb", buffering=0), size, checksum.size - size, checksum)

    def append(self, data: Buffer) -> None:
        self._checksum = self._checksum.extended(data)
        super().append(data)

    def chunks(self, length: int = CHUNK_BYTES) -> Iterator[Buffer]:
        """Yields the bytes, but holds back the last chunk of a damaged file, so that no reader ever has all of it."""
        found = Checksum().extended(self.read(-self._offset, 0))
        self._compare(found)
        for chunk in super().chunks(length):
            found = found.extended(chunk)
            self._compare(found)
            yield chunk

    def _compare(self, found: Checksum) -> None:
        if found.size == self._checksum.size and found != self._checksum:
            raise _damaged(self._path)

    def verify(self) -> None:
        for _ in self.chunks(_INLINE_BYTES):
            pass

    def save(self, path: Path, header: bytes = b"") -> Checksum:
        """Only syncs the file, as it is at `path` already."""
        os.fsync(self._file)
        return self._checksum

    def _cut_short(self) -> Exception:
        return _damaged(self._path)


def _damaged(path: Path) -> Damaged:
    within_home = Path(*path.parts[-4:])
    return Damaged(
        f"The file {within_home} in the director's home is missing or damaged. Its admin can restore it from a "
        "backup, and start the director again."
    )


def sha256_of(blob: Blob) -> bytes:
    digest = hashlib.sha256()
    for chunk in blob.chunks():
        digest.update(chunk)
    return digest.digest()
