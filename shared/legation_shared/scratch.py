"""Temporary folders that do not outlive a crash for long."""

import fcntl
import os
import shutil
import socket
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from legation_shared.processes import finalizer

# A Unix socket's path may have 103 bytes. The folder takes 27, and multiprocessing's sockets in it 32 more.
_LONGEST_PARENT = 44


def socket_parent() -> str:
    """The temporary folder, unless its path is too long for the sockets in it."""
    parent = tempfile.gettempdir()
    return "/tmp" if len(os.fsencode(parent)) > _LONGEST_PARENT else parent


class Scratch:
    """A private folder that is removed on `close`, when dropped, or at exit.

    It can hold samples and keys, and a process that is killed removes nothing. So each is locked while its
    process lives, and making one removes those that are no longer locked.
    """

    def __init__(self, for_sockets: bool = False) -> None:
        parent = socket_parent() if for_sockets else tempfile.gettempdir()
        # On a shared disk, another machine's locks may not be seen here.
        prefix = f"legation-{zlib.crc32(f'{socket.gethostname()} {os.getuid()}'.encode()):08x}-"
        for other in Path(parent).glob(prefix + "?" * 8):
            with suppress(OSError):
                _remove(other, _lock(other))
        draft = Path(tempfile.mkdtemp(prefix=f".{prefix}", dir=parent))  # unseen until it is locked
        lock = _lock(draft)
        self.path = draft.rename(draft.with_name(draft.name[1:]))
        self.close = finalizer(self, _remove, self.path, lock)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
