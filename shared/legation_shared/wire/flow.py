"""Values followed by bulk bytes, over any asynchronous stream of messages."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable
from typing import Any

from legation_shared.encoding import PREFIX, Buffer, decode, encode
from legation_shared.wire.framing import announced_size, coalesced

CHUNK_BYTES = 1 << 20
SMALL_VALUE_BYTES = 4 << 20


class Inflow:
    """Raises ConnectionError where the messages end early."""

    def __init__(self, messages: AsyncIterator[bytes]) -> None:
        self._messages = messages
        self._rest: Buffer = b""

    async def pieces(self, size: int) -> AsyncIterator[Buffer]:
        """The next `size` bytes, as they come."""
        while size:
            piece = await self._next(size)
            size -= len(piece)
            yield piece

    async def _next(self, most: int) -> Buffer:
        while not self._rest:
            if (message := await anext(self._messages, None)) is None:
                raise ConnectionError("the other end has closed")
            self._rest = message
        piece, self._rest = self._rest, b""
        if len(piece) > most:
            piece, self._rest = memoryview(piece)[:most], memoryview(piece)[most:]
        return piece

    async def discard(self) -> None:
        """Reads and drops all that comes, until the messages end."""
        async for _ in self._messages:
            pass

    async def read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            data += await self._next(size - len(data))
        return data

    async def value(self, limit: int = SMALL_VALUE_BYTES) -> Any:
        prefix = bytes(await self.read(PREFIX.size))
        return decode(prefix + await self.read(announced_size(prefix, limit) - PREFIX.size))


async def outflow(value: Any, pieces: AsyncIterator[Buffer] | None = None) -> AsyncIterator[bytes]:
    """The messages for a value and the bytes after it. A small whole goes as one message."""
    head = b"".join(encode(value))
    if len(head) > CHUNK_BYTES:
        view = memoryview(head)
        for start in range(0, len(head), CHUNK_BYTES):
            yield bytes(view[start : start + CHUNK_BYTES])
        head = b""
    if pieces:
        async for piece in pieces:
            yield head + piece if head else bytes(piece)
            head = b""
    if head:
        yield head


async def socket_messages(connection: socket.socket) -> AsyncIterator[bytes]:
    while message := await asyncio.get_running_loop().sock_recv(connection, CHUNK_BYTES):
        yield message


async def socket_send(connection: socket.socket, buffers: Iterable[Buffer]) -> None:
    for buffer in coalesced(buffers):
        await asyncio.get_running_loop().sock_sendall(connection, buffer)
