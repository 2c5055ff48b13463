"""Files kept under their SHA-256, which arrive in pieces and go on from where a transfer was cut."""

import hashlib
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from legation_shared.encoding import Buffer
from legation_shared.experiments.job import check_sha256
from legation_shared.files import owner_only, private_folder, sync_folder

_PATTERN = "[0-9a-f]" * 64


class FileCache:
    """Its methods block. Two writers of one file do no harm, as they write the same bytes to the same places."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._verified: dict[str, tuple[int, int]] = {}
        self._turns = [threading.RLock() for _ in range(256)]  # by the first byte of a hash

    def path(self, sha256: str) -> Path:
        return self._folder / check_sha256(sha256)

    def _partial(self, sha256: str) -> Path:
        return self.path(sha256).with_suffix(".part")

    def has(self, sha256: str) -> bool:
        """Whether it is here and intact, which also counts as a use. A damaged one is removed."""
        path = self.path(sha256)
        with suppress(FileNotFoundError):
            status = path.stat()
            stamp = status.st_size, status.st_mtime_ns
            if self._verified.get(sha256) == stamp or sha256_of(path) == sha256:
                self._verified[sha256] = stamp
                os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
                return True
            path.unlink()
        return False

    def offset(self, sha256: str) -> int:
        """How many of its bytes have arrived."""
        try:
            return self._partial(sha256).stat().st_size
        except FileNotFoundError:
            return 0

    def _turn(self, sha256: str) -> "threading.RLock":
        return self._turns[int(sha256[:2], 16)]

    def write(self, sha256: str, offset: int, data: Buffer) -> None:
        partial = self._partial(sha256)
        with self._turn(sha256):
            if self.path(sha256).exists():  # another writer has finished it
                return
            private_folder(self._folder)
            with open(owner_only(str(partial), os.O_WRONLY | os.O_CREAT), "wb") as file:
                file.seek(offset)
                file.write(data)

    def finish(self, sha256: str) -> bool:
        """Keeps what has arrived if it has that hash, and otherwise drops it. Returns whether the file is here."""
        path, partial = self.path(sha256), self._partial(sha256)
        with self._turn(sha256):
            if self.has(sha256):
                return True
            self.write(sha256, 0, b"")  # an empty file has had no write
            if sha256_of(partial) != sha256:
                partial.unlink()
                return False
            with open(partial, "rb") as file:
                os.fsync(file)
            partial.rename(path).chmod(0o400)
            sync_folder(self._folder)
            status = path.stat()
            self._verified[sha256] = status.st_size, status.st_mtime_ns
            return True

    def remove_unused(self, needed: Collection[str], seconds: float, at_once: Collection[str] = ()) -> None:
        """Removes what is not `needed`: after `seconds` without use or, for those in `at_once`, now."""
        for path in (*self._folder.glob(_PATTERN), *self._folder.glob(f"{_PATTERN}.part")):
            with suppress(FileNotFoundError):
                status = path.stat()
                is_old = time.time() - max(status.st_atime, status.st_mtime) > seconds
                if path.stem not in needed and (is_old or path.name in at_once):
                    path.unlink()


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
