"""Frames followed by bulk bytes, over any asynchronous stream of messages."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Iterator

from google.protobuf.message import Message

from legation_shared.encoding import Buffer
from legation_shared.wire.framing import Frame, M, coalesced, framed, to_messages, unframed

CHUNK_BYTES = 1 << 20
SMALL_FRAME_BYTES = 16 << 20
_MOST_JOINED = 8  # pieces, as a tiny one may stand for a whole block that took time to compare


class Inflow:
    """Reads frames and bulk bytes from messages. Raises ConnectionError where those end early."""

    def __init__(self, messages: AsyncIterator[bytes]) -> None:
        self._messages = messages
        self._rest: Buffer = b""

    async def has_more(self) -> bool:
        while not self._rest:
            if (message := await anext(self._messages, None)) is None:
                return False
            self._rest = message
        return True

    async def _next(self) -> Buffer:
        if not await self.has_more():
            raise ConnectionError("the other end has closed")
        piece, self._rest = self._rest, b""
        return piece

    async def frame(self, limit: int = SMALL_FRAME_BYTES) -> Buffer:
        frame = Frame(limit)
        while not frame.data:
            self._rest = frame.add(await self._next())
        return frame.data

    async def message(self, kind: type[M], limit: int = SMALL_FRAME_BYTES) -> M:
        return unframed(kind, await self.frame(limit))

    async def pieces(self, size: int) -> AsyncIterator[Buffer]:
        """The next `size` bytes, as they come."""
        while size:
            piece = await self._next()
            if len(piece) > size:
                piece, self._rest = memoryview(piece)[:size], memoryview(piece)[size:]
            size -= len(piece)
            yield piece

    async def read(self, size: int) -> bytes:
        return bytes(await self.view(size))

    async def view(self, size: int) -> Buffer:
        """The same as `read`, but without a copy where the bytes come in one piece."""
        if len(self._rest) == size:
            piece, self._rest = self._rest, b""
            return piece
        pieces = [piece async for piece in self.pieces(size)]
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    async def skip(self, prefix: bytes) -> bool:
        """Drops `prefix` if the next piece starts with it, and tells whether it did."""
        if not await self.has_more() or self._rest[: len(prefix)] != prefix:
            return False
        self._rest = memoryview(self._rest)[len(prefix) :]
        return True

    async def discard(self) -> None:
        """Reads and drops all that comes, until the messages end."""
        while await self.has_more():
            self._rest = b""


def outflow(message: Message, pieces: Iterable[Buffer] = ()) -> Iterable[bytes]:
    """Yields the gRPC messages for a frame and the bytes after it. A small whole goes as one."""
    head = framed(message)
    for count, piece in enumerate(pieces):
        if head and count < _MOST_JOINED and len(head) + len(piece) <= 2 * CHUNK_BYTES:
            head += piece
            continue
        yield from to_messages([head])
        head = b""
        if len(piece) <= 2 * CHUNK_BYTES:
            yield bytes(piece)
        else:
            yield from to_messages([piece], CHUNK_BYTES)
    yield from to_messages([head])


def after(offset: int, pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    """Yields the pieces without their first `offset` bytes."""
    for piece in pieces:
        if offset < len(piece):
            yield memoryview(piece)[offset:] if offset else piece
        offset = max(offset - len(piece), 0)


async def socket_messages(connection: socket.socket) -> AsyncIterator[bytes]:
    while message := await asyncio.get_running_loop().sock_recv(connection, CHUNK_BYTES):
        yield message


async def socket_send(connection: socket.socket, buffers: Iterable[Buffer]) -> None:
    for buffer in coalesced(buffers):
        await asyncio.get_running_loop().sock_sendall(connection, buffer)
