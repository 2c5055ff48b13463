"""Serves streams to users, and records what leaves."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager

import numpy as np

from legation_envoy.policy.admission import Admission
from legation_envoy.serving.collection import Collection, Collections
from legation_envoy.serving.gathering import EncodedRows, Request
from legation_protos.v1 import data_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument, Unavailable
from legation_shared.files import is_disk_full
from legation_shared.identity.certificates import Caller
from legation_shared.monitoring import meters
from legation_shared.quota import Quota
from legation_shared.streams.packing import Packer
from legation_shared.wire.flow import CHUNK_BYTES
from legation_shared.wire.framing import MESSAGE_BYTES, to_messages
from legation_shared.wire.server import allow, current_call
from legation_shared.wire.surveys import survey_to_message

MAX_STREAMS = 256  # for each user
_AUDIT_SECONDS = 5


@contextmanager
def _needing_the_disk() -> Iterator[None]:
    """Reports a full disk so that a stream waits, as for a site that is away."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise Unavailable("The site's disk is full, so it cannot record what would leave.") from None
        raise


class _Tally:
    """Counts what a call sends. A dataset's first part is on record before it leaves, and totals every few seconds."""

    def __init__(self, audit: Audit, user: str, collection: str) -> None:
        self._audit = audit
        self._about = {"user": user, "collection": collection}
        self._due = 0.0
        self._samples: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._recorded: set[str] = set()

    def add(self, part: EncodedRows) -> None:
        if part.length:
            size = sum(map(len, part.buffers))
            self._samples[part.dataset] += part.length
            self._bytes[part.dataset] += size
            meters["streamed_samples_total"] += part.length
            meters["streamed_bytes_total"] += size
            if part.dataset not in self._recorded or time.monotonic() >= self._due:
                with _needing_the_disk():
                    self.close()

    def close(self) -> None:
        self._due = time.monotonic() + _AUDIT_SECONDS
        while self._samples:
            name, samples = self._samples.popitem()
            self._audit.record("streamed", **self._about, dataset=name, samples=samples, bytes=self._bytes.pop(name))
            self._recorded.add(name)


class DataService:
    def __init__(self, collections: Collections, admission: Admission, audit: Audit) -> None:
        self._collections, self._admission, self._audit = collections, admission, audit
        self._quota = Quota("streams", MAX_STREAMS)

    def _open(self, name: str, caller: Caller) -> Collection:
        """Returns the collection if the caller may stream it, and has the call ended once that no longer holds."""
        collection = self._collections.named(name)

        def check() -> None:
            self._admission.require_director(collection.config.director_grace_seconds)
            collection.access.require_stream(caller.who.name)
            with _needing_the_disk():
                self._admission.pin(caller, collection.config.notify)

        current_call.get().require(check)
        return self._collections.loaded(name)

    @allow("user")
    async def describe(self, request: pb.DescribeRequest, caller: Caller) -> pb.DatasetInfo:
        catalogue = self._open(request.collection, caller).catalogue
        return survey_to_message(request.dataset, await catalogue.find(request.dataset, publish=True))

    @allow("user")
    async def read(self, requests: AsyncIterator[pb.ReadRequest], caller: Caller) -> AsyncIterator[bytes]:
        user = caller.who.name
        packer = Packer()
        with self._quota.held_by(user):
            first = await anext(requests, pb.ReadRequest())
            collection = self._open(first.collection, caller)
            with closing(_Tally(self._audit, user, collection.name)) as tally:
                async with aclosing(collection.gatherer.answer(_parsed(first, requests))) as parts:
                    async for part in parts:
                        tally.add(part)
                        buffers = await asyncio.to_thread(packer.pack, part.buffers) if part.pack else part.buffers
                        for message in _messages(buffers):
                            yield message


def _messages(buffers: list[Buffer]) -> Iterator[bytes]:
    """Cuts a part into one message, which needs no joining, or else into small ones, which stay in the CPU's cache."""
    is_small = sum(map(len, buffers)) <= MESSAGE_BYTES
    return to_messages(buffers, MESSAGE_BYTES if is_small else CHUNK_BYTES)


async def _parsed(first: pb.ReadRequest, others: AsyncIterator[pb.ReadRequest]) -> AsyncIterator[Request]:
    yield _parse(first)
    async for request in others:
        if request.collection != first.collection:
            raise InvalidArgument("One call reads one collection. Open another for the next.")
        yield _parse(request)


def _parse(request: pb.ReadRequest) -> Request:
    width = request.index_bytes or 8
    if width not in (1, 2, 4, 8) or len(request.indices) % width:
        raise InvalidArgument(
            f"A request has {len(request.indices)} bytes of indices; expected {width} for each, and 1, 2, 4 or 8."
        )
    indices = np.frombuffer(request.indices, f"<u{width}").astype(np.int64)
    return Request(request.dataset, request.fingerprint, indices, request.seed, request.view, request.pack)
