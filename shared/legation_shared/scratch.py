"""Temporary folders that do not outlive a crash for long."""

import fcntl
import os
import shutil
import socket
import tempfile
import weakref
import zlib
from contextlib import suppress
from pathlib import Path

_LONGEST_PARENT = 50  # the path of a Unix socket may have about 100 bytes


class Scratch:
    """A private folder that is removed on `close`, when dropped, or at exit.

    It can hold samples and keys, and a process that is killed removes nothing. So each is locked while its
    process lives, and making one removes those that are no longer locked.
    """

    def __init__(self, for_sockets: bool = False) -> None:
        parent = tempfile.gettempdir()
        parent = "/tmp" if for_sockets and len(os.fsencode(parent)) > _LONGEST_PARENT else parent
        # On a shared disk, another machine's locks may not be seen here.
        prefix = f"legation-{zlib.crc32(f'{socket.gethostname()} {os.getuid()}'.encode()):08x}-"
        for other in Path(parent).glob(f"{prefix}*"):
            with suppress(OSError):
                _remove(other, _lock(other), os.getpid())
        draft = Path(tempfile.mkdtemp(prefix=f".{prefix}", dir=parent))  # unseen until it is locked
        lock = _lock(draft)
        self.path = draft.rename(draft.with_name(draft.name[1:]))
        self.close = weakref.finalize(self, _remove, self.path, lock, os.getpid())


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave it be
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
