"""What is worked out from data files and worth keeping, in the private folder LEGATION_HOME/cache.

An entry's name covers its files' paths, sizes and times, so a stale one is never found. Anything there may be
deleted at any time.
"""

import hashlib
import mmap
import os
import re
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import google_crc32c
import numpy as np

from legation_shared.checksums import Checksum
from legation_shared.errors import ConfigError
from legation_shared.files import replacing
from legation_shared.identity.home import Home

CACHE_VERSION = 2
_TRAILER = struct.Struct("<QI")  # ends each entry: the size and the CRC of what comes before
SMALL_BYTES = 1 << 20  # less than this is worked out afresh each time
_CHECK_BYTES = 1 << 18  # read at a time


def cache_limit() -> int:
    try:
        return int(float(os.environ.get("LEGATION_CACHE_GB", 50)) * 1e9)
    except (ValueError, OverflowError):
        raise ConfigError(f"LEGATION_CACHE_GB is {os.environ['LEGATION_CACHE_GB']!r}; expected a number.") from None


def over_limit(what: object) -> ConfigError:
    return ConfigError(
        f"{what} needs more than the cache's {cache_limit() / 1e9:g} GB. Unpack the data yourself, or raise "
        "LEGATION_CACHE_GB."
    )


def mapped(path: Path) -> Any:
    """The file, mapped for reading."""
    with open(path, "rb") as file:
        return _mapped(file, os.fstat(file.fileno()).st_size)


def _mapped(file: IO[bytes], size: int) -> Any:
    return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""


class Entry(NamedTuple):
    file: IO[bytes]
    """Open, so that it outlasts the entry's removal."""
    size: int


def open_cached(kind: str, files: Sequence[str | Path], build: Callable[[IO[bytes]], object], how: str = "") -> Entry:
    """Opens an entry, after `build` has written it if it is missing or damaged. `how` tells apart ways to build it."""
    statuses = list(map(os.stat, files))
    facts = [(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in zip(files, statuses, strict=True)]
    digest = hashlib.sha256((ascii(facts) + how).encode()).hexdigest()
    path = Home().path / "cache" / f"{kind}-{CACHE_VERSION}-{digest[:40]}"
    with suppress(FileNotFoundError):
        status = path.stat()
        if _is_intact(path, status.st_size, status.st_mtime_ns):
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
            return Entry(path.open("rb"), status.st_size - _TRAILER.size)
    with replacing(path) as file:
        summing = _Summing(file)
        build(summing)  # type: ignore[arg-type]
        file.write(_TRAILER.pack(*summing.checksum))
    entry = Entry(path.open("rb"), summing.checksum.size)
    _make_room(path)
    return entry


def cached(kind: str, files: Sequence[str | Path], build: Callable[[IO[bytes]], object]) -> Any:
    """What `build` writes, mapped from the cache."""
    file, size = open_cached(kind, files, build)
    with file:
        return _mapped(file, size)


def cached_if_large(
    kind: str, files: Sequence[str | Path], build: Callable[[], bytes], small: int = SMALL_BYTES
) -> bytes:
    if sum(map(os.path.getsize, files)) < small:
        return build()
    return bytes(cached(kind, files, lambda entry: entry.write(build())))


class _Summing:
    """Passes writes on to a file, and keeps their checksum."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.checksum = file, Checksum()

    def write(self, data: Any) -> None:
        self.checksum = self.checksum.extended(memoryview(data).cast("B"))
        self._file.write(data)

    def tell(self) -> int:
        return self.checksum.size


@cache
def _is_intact(path: Path, size: int, changed: int) -> bool:
    """Checks an entry once for each size and time of change."""
    if size < _TRAILER.size:
        return False
    with open(path, "rb") as file:
        content = size - _TRAILER.size
        checksum = Checksum.of(file.read(min(_CHECK_BYTES, content - at)) for at in range(0, content, _CHECK_BYTES))
        return _TRAILER.pack(*checksum) == file.read()


def _make_room(kept: Path) -> None:
    """Removes the entries least recently used, and nothing that is not an entry."""
    with suppress(FileNotFoundError):  # another process is at the same job
        found = [entry for entry in kept.parent.iterdir() if re.fullmatch(r"[a-z]+-\d+-[0-9a-f]{40}", entry.name)]
        entries = sorted((entry.stat().st_atime_ns, entry.stat().st_size, entry) for entry in found)
        excess = sum(size for _, size, _ in entries) - cache_limit()
        for _, size, entry in entries:
            if excess > 0 and entry != kept:
                entry.unlink()
                excess -= size


def content_version(files: Sequence[Path]) -> str:
    """A digest that changes with the files' content, but not when they are copied or touched."""

    def read() -> bytes:
        digest = hashlib.sha256()
        for path in files:
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(google_crc32c.value(block).to_bytes(4))
        return digest.hexdigest().encode()

    return cached_if_large("version", files, read).decode()


def file_crcs(files: Sequence[str]) -> Any:
    """An array with the CRC of each file."""

    def read() -> bytes:
        return np.array([Checksum.of_file(Path(file)).crc for file in files], "<u4").tobytes()

    return np.frombuffer(cached_if_large("crcs", files, read), "<u4")
