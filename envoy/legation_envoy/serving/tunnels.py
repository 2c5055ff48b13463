"""Answers the tunnels that users open through the director, by joining each to the data service's socket."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import grpc

from legation_shared.errors import LegationError
from legation_shared.waiting import first_of
from legation_shared.wire import rpc
from legation_shared.wire.director_client import RELAY_SERVICE
from legation_shared.wire.flow import socket_messages


class Tunnels:
    def __init__(self, data_socket: str, dial: Callable[[], Any]) -> None:
        """Each tunnel dials a connection of its own, so that none holds up heartbeats or rounds."""
        self._data_socket, self._dial = data_socket, dial
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, waiting: Iterable[str]) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
        for key in set(waiting) - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self._answer(key))

    def drop_all(self) -> None:
        """For when the director has gone, which a tunnel's own connection is too patient to notice."""
        for task in self._tasks.values():
            task.cancel()

    async def _answer(self, key: str) -> None:
        loop = asyncio.get_running_loop()

        async def inwards() -> None:
            async for message in call:
                await loop.sock_sendall(inner, message)

        async def outwards() -> None:
            await call.write(key.encode())
            async for message in socket_messages(inner):
                await call.write(message)

        with (
            socket.socket(socket.AF_UNIX) as inner,
            suppress(grpc.RpcError, asyncio.InvalidStateError, OSError, LegationError),
        ):
            inner.setblocking(False)
            await loop.sock_connect(inner, self._data_socket)
            async with self._dial() as channel:
                call = rpc.start_call(channel, RELAY_SERVICE, "Answer")
                await first_of(inwards(), outwards())
