"""What is worked out from data files and worth keeping, in the private folder LEGATION_HOME/cache.

An entry's name covers its files' paths, sizes and times, so a stale one is never found. Anything there may be
deleted at any time.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import google_crc32c

from legation_shared.errors import ConfigError
from legation_shared.files import replacing
from legation_shared.identity.home import Home

CACHE_VERSION = 1
SMALL_BYTES = 1 << 20  # less than this is worked out afresh each time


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


def stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def cached(kind: str, files: Sequence[Path], build: Callable[[IO[bytes]], object]) -> Path:
    """The path of the entry that `build` writes. The entries least recently used make room for it."""
    facts = [(str(file), *stamp(status := file.stat()), status.st_ctime_ns) for file in files]
    folder = Home().path / "cache"
    path = folder / f"{kind}-{CACHE_VERSION}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:40]}"
    with suppress(FileNotFoundError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return path
    with replacing(path) as file:
        build(file)
    with suppress(FileNotFoundError):  # another process is at the same job
        entries = sorted((entry.stat().st_atime_ns, entry.stat().st_size, entry) for entry in folder.glob("[!.]*"))
        excess = sum(size for _, size, _ in entries) - cache_limit()
        for _, size, entry in entries:
            if excess > 0 and entry != path:
                entry.unlink()
                excess -= size
    return path


def content_version(files: Sequence[Path]) -> str:
    """Changes with the files' content, but not when they are copied or touched."""

    def read() -> bytes:
        digest = hashlib.sha256()
        for path in files:
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(google_crc32c.value(block).to_bytes(4))
        return digest.hexdigest().encode()

    if sum(file.stat().st_size for file in files) < SMALL_BYTES:
        return read().decode()
    return cached("version", files, lambda entry: entry.write(read())).read_text()
