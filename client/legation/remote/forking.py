"""Keeps forked children, such as DataLoader workers, away from gRPC, which hangs or fails in them.

A child never calls, closes or frees a gRPC object. It reads over a Unix socket from threads in the
process that holds the connection.
"""

import atexit
import ctypes
import os
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any

from legation_shared.errors import LegationError
from legation_shared.scratch import Scratch
from legation_shared.wire.framing import widen

_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()
_holders: "weakref.WeakSet[Any]" = weakref.WeakSet()
_socket_folder: Scratch | None = None
_parent = 0


def guard(holder: Any) -> None:
    """Registers an object that holds gRPC objects."""
    _holders.add(holder)


def guard_connection(connection: Any) -> None:
    guard(connection)
    _connections.add(connection)


def parent_socket() -> str | None:
    """In a child forked from a connected process, the socket to read through. Otherwise None."""
    return f"{_socket_folder.path}/rows" if _socket_folder and _parent != os.getpid() else None


def refuse_in_forked_child() -> None:
    if parent_socket():
        raise LegationError(
            "This process was forked from one that uses gRPC, so it cannot open connections. Call fed.dataset() "
            'in the parent and hand the dataset over, or use the "spawn" start method.'
        )


def serve_children(serve: Callable[[socket.socket], None]) -> None:
    """From the first fork with a connection open, `serve` gets each caller at `parent_socket`, on a thread."""

    def accept(listener: socket.socket) -> None:
        while True:
            child = widen(listener.accept()[0])
            threading.Thread(target=serve, args=[child], name="legation-rows", daemon=True).start()

    def before_fork() -> None:
        global _socket_folder, _parent
        if not _socket_folder and not all(connection.closed for connection in _connections):
            _socket_folder, _parent = Scratch(for_sockets=True), os.getpid()
            listener = socket.create_server(f"{_socket_folder.path}/rows", family=socket.AF_UNIX)
            threading.Thread(target=accept, args=[listener], name="legation-rows", daemon=True).start()

    os.register_at_fork(before=before_fork)


def _never_free() -> None:
    """Keeps gRPC objects alive. Freeing one takes locks, which after a fork or at exit may belong to a dead thread."""
    for holder in list(_holders):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


@atexit.register
def _at_exit() -> None:
    for connection in list(_connections):
        connection.close()
    _never_free()


os.register_at_fork(after_in_child=_never_free)
