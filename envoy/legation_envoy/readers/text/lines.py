"""The lines of a text file, by number. They are indexed once, and read from disk."""

import io
import itertools
import json
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from legation_envoy.readers.cache import SMALL_BYTES, Entry, cache_limit, open_cached, over_limit
from legation_envoy.readers.decoding import codec_named, is_packed, open_text, refuse_wide_text, wrong_encoding
from legation_shared.checksums import Checksum
from legation_shared.data.stamps import Stamp, changed
from legation_shared.errors import ConfigError
from legation_shared.order.indices import Indices

MAX_LINE_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 20
_SPAN = struct.Struct("<qi")  # where a line starts, and its size
_SPANS = np.dtype([("start", "<i8"), ("size", "<i4")])
_BOM = b"\xef\xbb\xbf"
_SMALL_PACKED_BYTES = 1 << 14  # a packed file above this may unpack to too much to keep in memory


class Inspector(Protocol):
    """Sees each line once, while the index is built."""

    def add(self, lines: list[str], numbers: Any) -> None: ...

    def findings(self) -> Any:
        """In JSON's terms."""


class Lines:
    """A file's lines that are not blank. A file that is packed, or not UTF-8, is read from a copy in the cache.

    Attributes:
        findings: What the inspector found.
    """

    def __init__(self, path: Path, encoding: str, inspector: Callable[[Path], Inspector] | None) -> None:
        self._path, self._encoding, self._inspector, self._stamp = path, encoding, inspector, Stamp(path)
        self._is_plain = codec_named(encoding) == "utf-8-sig" and not is_packed(path)
        self._copy = None if self._is_plain else self._kept("text", self._write_copy, encoding)
        how = f"{encoding} {inspector is not None}"
        self._index = self._kept("lines", lambda index: self._write_index(index, inspector and inspector(path)), how)
        read = _reader(self._index)
        size = int.from_bytes(read(8, self._index.size - 8), "little")
        self.length = (self._index.size - 8 - size) // _SPAN.size
        self.checksum, self.findings = json.loads(read(size, self.length * _SPAN.size))

    def __reduce__(self) -> tuple[Any, ...]:
        return Lines, (self._path, self._encoding, self._inspector)  # open files cannot be sent to another process

    def _kept(self, kind: str, build: Callable[[IO[bytes]], None], how: str) -> Entry:
        """What `build` writes: in the cache for a large file, and otherwise in memory."""
        size = self._path.stat().st_size
        if size >= SMALL_BYTES or (is_packed(self._path) and size > _SMALL_PACKED_BYTES):
            return open_cached(kind, [self._path], build, how)
        memory = io.BytesIO()
        build(memory)
        return Entry(memory, memory.tell())

    def _write_copy(self, copy: IO[bytes]) -> None:
        with open_text(self._path, self._encoding) as file:
            while block := file.read(_BLOCK_BYTES):
                copy.write(block.encode())
                if copy.tell() > cache_limit():
                    raise over_limit(self._path)

    @contextmanager
    def _open(self) -> Iterator[Entry]:
        """The text in UTF-8: the copy, which stays open, or else the file itself."""
        if self._copy:
            yield self._copy
        else:
            with self._path.open("rb") as file:
                yield Entry(file, self._path.stat().st_size)

    def _write_index(self, index: IO[bytes], inspector: Inspector | None) -> None:
        checksum = Checksum()
        number = 1
        for offset, block in self._blocks():
            checksum = checksum.extended(block)
            pieces = block.splitlines(keepends=True)
            try:
                texts = [piece.decode().rstrip("\r\n") for piece in pieces]
            except UnicodeError:
                raise wrong_encoding(self._path, self._encoding) from None
            refuse_wide_text(self._path, self._encoding, "".join(texts[:10]))
            sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
            is_filled = np.fromiter(map(bool, map(str.strip, texts)), bool, len(texts))
            spans = np.empty(np.count_nonzero(is_filled), _SPANS)
            spans["start"], spans["size"] = (offset + sizes.cumsum() - sizes)[is_filled], sizes[is_filled]
            if len(spans):
                index.write(spans.view(np.uint8).data)
            if inspector:
                inspector.add(list(itertools.compress(texts, is_filled)), number + np.flatnonzero(is_filled))
            number += len(pieces)
        self._stamp.check()
        rest = json.dumps([checksum, inspector and inspector.findings()]).encode()
        index.write(rest + len(rest).to_bytes(8, "little"))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines, each with its offset."""
        with self._open() as entry:
            read = _reader(entry)
            offset = len(_BOM) if read(len(_BOM), 0) == _BOM else 0
            wanted = _BLOCK_BYTES
            while offset < entry.size:
                block = read(min(wanted, entry.size - offset), offset)
                if not block:
                    raise changed(self._path)
                is_last = offset + len(block) == entry.size
                end = len(block) if is_last else max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
                if end:
                    yield offset, block[:end]
                    offset += end
                    wanted = _BLOCK_BYTES
                elif (wanted := 2 * wanted) > MAX_LINE_BYTES:
                    raise ConfigError(
                        f"{self._path} has a line of over {MAX_LINE_BYTES:,} bytes. Put each sample on its own."
                    )

    def read(self, indices: Indices) -> list[bytes]:
        """These lines in UTF-8, with their line ends."""
        self._stamp.check()
        with self._open() as entry:
            lines = self._read(_reader(entry), indices)
        self._stamp.check()
        return lines

    def _read(self, read: Callable[[int, int], bytes], indices: Indices) -> list[bytes]:
        first, count = int(indices.min()), int(np.ptp(indices)) + 1
        read_index = _reader(self._index)
        if count <= 256 * len(indices) and count < 1 << 21:  # one read of the index costs less than one for each line
            spans = np.frombuffer(read_index(count * _SPAN.size, first * _SPAN.size), _SPANS)[indices - first]
        else:
            places = (indices * _SPAN.size).tolist()
            spans = np.frombuffer(b"".join(map(read_index, itertools.repeat(_SPAN.size), places)), _SPANS)
        starts, ends = spans["start"], spans["start"] + spans["size"]
        low, high = int(starts.min()), int(ends.max())
        if high - low > 4 * int(spans["size"].sum()):  # they lie too far apart for one read
            return list(map(read, spans["size"].tolist(), starts.tolist()))
        block = read(high - low, low)
        return list(map(block.__getitem__, map(slice, (starts - low).tolist(), (ends - low).tolist())))


def _reader(entry: Entry) -> Callable[[int, int], bytes]:
    """Reads so many bytes at an offset. A mapping would count towards the envoy's memory."""
    if isinstance(entry.file, io.BytesIO):
        content = entry.file.getvalue()
        return lambda size, offset: content[offset : offset + size]
    return partial(os.pread, entry.file.fileno())
