"""Keeps forked children, such as DataLoader workers, away from gRPC, which hangs or fails in them.

A child never calls, closes or frees a gRPC object. It reads over a Unix socket from threads in the
process that holds the connection.
"""

import atexit
import ctypes
import os
import shutil
import socket
import threading
import weakref
from contextlib import closing, suppress
from typing import Any

from legation_shared.errors import LegationError
from legation_shared.streams.sites import encode_error, encode_part
from legation_shared.wire import framing
from legation_shared.wire.values import decode

_connections: "weakref.WeakSet[Any]" = weakref.WeakSet()
_holders: "weakref.WeakSet[Any]" = weakref.WeakSet()  # all that hold gRPC objects
_relay: str | None = None
_relay_process = 0


def guard(holder: Any) -> None:
    """Registers an object that holds gRPC objects. One with a `closed` attribute is a connection."""
    _holders.add(holder)
    if hasattr(holder, "closed"):
        _connections.add(holder)


def relay_path() -> str | None:
    """In a child forked from a connected process, the socket to read through. Otherwise None."""
    return _relay if _relay_process != os.getpid() else None


def refuse_in_forked_child() -> None:
    if relay_path():
        raise LegationError(
            "This process was forked from one that uses gRPC, so it cannot open connections. Call fed.dataset() "
            'in the parent and hand the dataset over, or use the "spawn" start method.'
        )


def _before_fork() -> None:
    global _relay, _relay_process
    if _relay or all(connection.closed for connection in _connections):
        return
    folder = framing.socket_folder()
    listener = socket.create_server(f"{folder}/relay", family=socket.AF_UNIX)
    _relay, _relay_process = f"{folder}/relay", os.getpid()
    atexit.register(lambda: None if relay_path() else shutil.rmtree(folder, ignore_errors=True))
    threading.Thread(target=_accept, args=[listener], name="legation-relay", daemon=True).start()


def _never_free() -> None:
    """Freeing a gRPC object takes locks, which after a fork or at exit may belong to a thread that is gone."""
    for holder in list(_holders):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


@atexit.register
def _at_exit() -> None:
    for connection in list(_connections):
        connection.close()
    _never_free()


def _accept(listener: socket.socket) -> None:
    while True:
        child = framing.widen(listener.accept()[0])
        threading.Thread(target=_serve, args=[child], name="legation-relay", daemon=True).start()


def _serve(child: socket.socket) -> None:
    from legation.remote import RemoteEndpoint

    with child, suppress(OSError):
        try:
            with closing(RemoteEndpoint.from_handle(*decode(framing.receive(child))).connect()) as link:
                while True:
                    link.request(indices := decode(framing.receive(child)))
                    left = len(indices)
                    while left:
                        part = link.receive()
                        framing.send(child, encode_part(part))
                        left -= part.length
        except LegationError as error:
            framing.send(child, encode_error(error))


os.register_at_fork(before=_before_fork, after_in_child=_never_free)
