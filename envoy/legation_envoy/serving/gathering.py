"""Gathers the rows that a consumer asks for. It keeps nothing that a restart could lose."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.loading.loaders import LoaderPool
from legation_shared.data.fingerprints import mismatch
from legation_shared.data.reading import View
from legation_shared.encoding import Buffer
from legation_shared.errors import DataChanged, InvalidArgument, SampleError
from legation_shared.order.indices import Indices, check_range
from legation_shared.streams.sites import MAX_INDICES, encode_error
from legation_shared.streams.source import BLOCK_BYTES
from legation_shared.wire.server import public_error

log = logging.getLogger("legation")

PART_BYTES = 16 << 20  # a batch that comes in one part needs no joining
_PACKED_PART_BYTES = BLOCK_BYTES * 6 // 5  # a block, with room for a poor estimate. The next is packed while it travels
PART_SECONDS = 0.2  # the longest that one stream keeps a loader from the others
_WORTH_SHARING_SECONDS = 0.005


class Request(NamedTuple):
    dataset: str
    fingerprint: str
    indices: Indices
    seed: int
    view: str = ""
    pack: bool = False


class EncodedRows(NamedTuple):
    buffers: list[Buffer]
    """Encoded rows, or an encoded error."""
    dataset: str = ""
    length: int = 0
    pack: bool = False
    """Whether its request asked for packing."""


@dataclass
class _Cost:
    """Of one sample, as last measured. The first part is small."""

    size: float = 1
    seconds: float = PART_SECONDS / 2

    def part_length(self, requested: int, loaders: int, part_bytes: int) -> int:
        share = max(-(-requested // loaders), _WORTH_SHARING_SECONDS / self.seconds)
        return max(1, int(min(part_bytes / self.size, PART_SECONDS / self.seconds, share)))


class Gatherer:
    def __init__(self, catalogue: Catalogue, loaders: LoaderPool) -> None:
        self._catalogue, self._loaders = catalogue, loaders
        self._costs: dict[tuple[str, str], _Cost] = {}

    async def answer(self, requests: AsyncIterator[Request]) -> AsyncGenerator[EncodedRows, None]:
        """Yields encoded parts in order, and ends with an encoded error if one occurs.

        Only one part more than there are loaders is ever held, whatever the consumer asks for.
        """
        parts: asyncio.Queue[asyncio.Future[Any] | None] = asyncio.Queue()
        room = asyncio.Semaphore(self._loaders.size + 1)
        planner = asyncio.ensure_future(self._plan(requests, parts, room))
        planner.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            while part := await parts.get():
                yield await part
                room.release()
            planner.result()
        except Exception as raised:
            if isinstance(raised, SampleError | DataChanged):
                log.warning("%s", raised, exc_info=raised.__cause__)
            error = public_error(raised)
            yield EncodedRows(encode_error(type(error)(f'Site "{self._catalogue.site}": {error}')))
        finally:
            unfinished = [planner, *filter(None, (parts.get_nowait() for _ in range(parts.qsize())))]
            for task in unfinished:
                task.cancel()
            asyncio.gather(*unfinished, return_exceptions=True)  # takes their errors, which would be logged

    async def _plan(
        self, requests: AsyncIterator[Request], parts: "asyncio.Queue[Any]", room: asyncio.Semaphore
    ) -> None:
        async for name, fingerprint, indices, seed, view, pack in requests:
            if view not in get_args(View):
                raise InvalidArgument(f"A request is for the unknown view {view!r:.100}. Upgrade this site.")
            survey = await self._catalogue.find(name)
            if fingerprint != survey.fingerprint and mismatch(fingerprint, survey.fingerprint) == "home":
                raise DataChanged(
                    f'It has a new home, so "{name}" cannot be compared with what it was when the dataset was opened. '
                    "Its data may well be the same. Open it again with fed.dataset() and start a new stream."
                )
            if fingerprint != survey.fingerprint:
                raise DataChanged(
                    f'"{name}" now holds other data ({survey.length:,} samples) than when the dataset was opened. '
                    "Open it again with fed.dataset() and start a new stream."
                )
            if not 0 < len(indices) <= MAX_INDICES:
                raise InvalidArgument(f"A request has {len(indices):,} indices; expected 1 to {MAX_INDICES:,}.")
            check_range(indices, survey.length)
            cost = self._costs.setdefault((name, view), _Cost())
            part_bytes = _PACKED_PART_BYTES if pack else PART_BYTES
            start = 0
            while start < len(indices):
                await room.acquire()
                part = indices[start : start + cost.part_length(len(indices), self._loaders.size, part_bytes)]
                parts.put_nowait(asyncio.ensure_future(self._load(name, part, seed, view, pack, cost)))
                start += len(part)

    async def _load(self, name: str, indices: Indices, seed: int, view: str, pack: bool, cost: _Cost) -> EncodedRows:
        buffers, seconds = await self._loaders.read(self._catalogue.fingerprints(), name, indices, seed, view)
        # The estimates rise at once and fall by steps, as a few small samples say little about the next.
        cost.size = max(sum(map(len, buffers)) / len(indices), cost.size / 16)
        cost.seconds = max(seconds / len(indices), cost.seconds / 16, 1e-9)
        return EncodedRows(list(buffers), name, len(indices), pack)
