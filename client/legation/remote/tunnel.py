"""A private socket that leads, through the director, to a site that opens no port."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc

from legation.remote import forking
from legation_shared.errors import LegationError
from legation_shared.processes import finalizer
from legation_shared.scratch import Scratch
from legation_shared.wire import rpc
from legation_shared.wire.director_client import RELAY_SERVICE
from legation_shared.wire.framing import widen


class Tunnel:
    """gRPC dials `address` as it would the site, and makes its own TLS connection through it."""

    def __init__(self, site: str, dial_director: Callable[[], Any]) -> None:
        self._site, self._dial = site, dial_director
        self.error: LegationError | None = None
        """Why the director ended the last connection."""
        folder = Scratch(for_sockets=True)
        self.address = f"unix:{folder.path}/tunnel"
        self._listener = socket.create_server(f"{folder.path}/tunnel", family=socket.AF_UNIX)
        self.close = finalizer(self, _close, self._listener, folder)
        threading.Thread(target=self._accept, name="legation-tunnel", daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                inner = widen(self._listener.accept()[0])
                threading.Thread(target=self._carry, args=[inner], name="legation-tunnel", daemon=True).start()

    def _carry(self, inner: socket.socket) -> None:
        def outgoing() -> Iterator[bytes]:
            yield self._site.encode()
            with suppress(OSError):
                yield from iter(lambda: inner.recv(1 << 16), b"")

        with inner, suppress(OSError):
            try:
                with self._dial() as channel:
                    replies = rpc.start_call(channel, RELAY_SERVICE, "Tunnel", outgoing())
                    forking.guard(replies)
                    for message in replies:
                        inner.sendall(message)
            except grpc.RpcError as error:
                self.error = rpc.translate(error, "The director")
            except LegationError as error:
                self.error = error
            finally:
                inner.shutdown(socket.SHUT_RDWR)


def _close(listener: socket.socket, folder: Scratch) -> None:
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
    folder.close()
