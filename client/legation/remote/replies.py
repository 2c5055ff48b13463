"""The replies of a streaming call, safe from Ctrl-C.

gRPC's Python layer, like starting a thread, takes locks that a KeyboardInterrupt can leave held, which then stops the
whole channel. Signals reach only the main thread, so other threads make, read and cancel the call, and the caller
touches only queues.
"""

import queue
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

from google.protobuf.descriptor import ServiceDescriptor

from legation.remote import forking
from legation_shared.processes import finalizer
from legation_shared.wire import rpc


class Replies:
    """Iterates as the call would. Closing or dropping it ends the call.

    Replies are read as fast as they come, so the caller bounds them by what it asks for.

    Attributes:
        arrived: When the reply that was last taken came, by `time.monotonic`.
    """

    def __init__(self, channel: Any, service: ServiceDescriptor, method: str, request: Any) -> None:
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.arrived = 0.0
        started: queue.SimpleQueue[Any] = queue.SimpleQueue()
        arguments = (channel, service, method, request), started, self._replies
        reader = threading.Thread(target=_read, args=arguments, name="legation-replies", daemon=True)
        self.close = finalizer(self, _errands().put, partial(_cancel, reader, started))
        _errands().put(partial(_start, reader, self._replies))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        reply = self._replies.get()
        if isinstance(reply, Exception):
            self._replies.put(StopIteration())
            raise reply
        message, self.arrived = reply
        return message


def _read(arguments: tuple[Any, ...], started: "queue.SimpleQueue[Any]", replies: "queue.SimpleQueue[Any]") -> None:
    call = None
    try:
        try:
            call = rpc.start_call(*arguments)
            forking.guard(call)
        finally:
            started.put(call)
        for reply in call:
            replies.put((reply, time.monotonic()))
        replies.put(StopIteration())
    except Exception as error:
        replies.put(error.with_traceback(None))


def _start(reader: threading.Thread, replies: "queue.SimpleQueue[Any]") -> None:
    try:
        reader.start()
    except RuntimeError as error:
        replies.put(error)


def _cancel(reader: threading.Thread, started: "queue.SimpleQueue[Any]") -> None:
    if reader.ident is not None and (call := started.get()) is not None:
        call.cancel()


@cache
def _errands() -> "queue.SimpleQueue[Callable[[], None]]":
    """What is put here is called, in order, on a thread of its own."""
    errands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def run() -> None:
        while True:
            errands.get()()

    threading.Thread(target=run, name="legation-errands", daemon=True).start()
    return errands
