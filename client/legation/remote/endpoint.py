"""One dataset at one site, read over gRPC."""

import asyncio
import queue
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import grpc
import numpy as np

from legation.remote import forking, workers
from legation.remote.connection import Connection
from legation.remote.gauge import Passage
from legation.remote.replies import Replies
from legation_protos.v1 import data_pb2 as pb
from legation_shared.data.reading import View
from legation_shared.data.survey import Survey
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument, Unavailable
from legation_shared.identity.home import Home
from legation_shared.order.indices import Indices
from legation_shared.processes import finalizer
from legation_shared.retrying import persist
from legation_shared.streams.packing import receive_part
from legation_shared.streams.sites import Link, decode_part, encode_part
from legation_shared.streams.socket_link import RowRequests, SocketLink, serve_link
from legation_shared.streams.source import Block
from legation_shared.wire import framing, rpc
from legation_shared.wire.surveys import DATA_SERVICE, survey_from_message

_OPENING_PATIENCE = 2  # seconds: enough for envoys to find a director that has just restarted


def describe(
    connection: Connection, site: str, collection: str, dataset: str, timeout: float | None = None
) -> pb.DatasetInfo:
    """Asks a site about a dataset, once. Only users who may stream there are answered."""
    request = pb.DescribeRequest(dataset=dataset, collection=collection)
    info: pb.DatasetInfo = connection.at_site(
        site, lambda channel: rpc.start_call(channel, DATA_SERVICE, "Describe", request, timeout=timeout)
    )
    return info


def open_endpoint(
    connection: Connection, site: str, collection: str, dataset: str, patience: float
) -> "RemoteEndpoint":
    info = persist(lambda: describe(connection, site, collection, dataset), min(patience, _OPENING_PATIENCE))
    home = str(connection.home.path)
    return RemoteEndpoint(home, site, collection, dataset, survey_from_message(info), patience, connection)


@cache
def _connection_for(home: str) -> Connection:
    """Connects for a dataset that came from another process. On another machine, that machine's own home serves."""
    return Connection(Home(home if Home(home).user_file.exists() else None), patience=0)


@dataclass(frozen=True)
class RemoteEndpoint:
    home: str
    site: str
    collection: str
    dataset: str
    survey: Survey
    patience: float
    """How long a site may stay away, in seconds."""
    connection: Connection | None = None

    def _handle(self) -> tuple[Any, ...]:
        return self.home, self.site, self.collection, self.dataset, asdict(self.survey), self.patience

    @staticmethod
    def from_handle(
        home: str, site: str, collection: str, dataset: str, survey: dict[str, Any], patience: float
    ) -> "RemoteEndpoint":
        return RemoteEndpoint(home, site, collection, dataset, Survey(**survey), patience)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteEndpoint.from_handle, self._handle()

    def connect(self, view: View) -> Link:
        if path := forking.parent_socket():
            return SocketLink(path, (self._handle(), view))
        return _GrpcLink(self, self.connection or _connection_for(self.home), view)


def _answer_child(opening: Any, requests: RowRequests) -> AsyncGenerator[list[Buffer], None]:
    """Answers a forked child, which opens with its process id to learn its share, or else with a dataset."""
    return workers.answer(opening) if isinstance(opening, int) else _read_for_child(opening, requests)


async def _read_for_child(opening: Any, requests: RowRequests) -> AsyncGenerator[list[Buffer], None]:
    """Reads rows for a forked child. Each has a thread and an event loop of its own, so this may block."""
    handle, view = opening
    with closing(RemoteEndpoint.from_handle(*handle).connect(view)) as link:
        async for indices, seed in requests:
            link.request(indices, seed)
            left = len(indices)
            while left:
                part = link.receive()
                yield encode_part(part)
                left -= part.length


forking.serve_children(lambda child: asyncio.run(serve_link(child, _answer_child)))


class _Call:
    """One `Read` call. Dropping it ends the call at both ends."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.requests: queue.SimpleQueue[pb.ReadRequest | None] = queue.SimpleQueue()
        self.replies = Replies(channel, DATA_SERVICE, "Read", iter(self.requests.get, None))
        self.sent: deque[tuple[float, bool]] = deque()
        """For each request that is not wholly answered: when it was made, and whether it asked for packing."""
        self.incoming = framing.Incoming(self.replies)
        self._end_requests = finalizer(self, self.requests.put, None)
        forking.guard(self)

    def close(self) -> None:
        self.replies.close()
        self._end_requests()


class _GrpcLink:
    """Reads rows from a site. After a failure it dials again, and asks for exactly the rows that have not come."""

    def __init__(self, endpoint: RemoteEndpoint, connection: Connection, view: View) -> None:
        self._endpoint, self._connection, self._view = endpoint, connection, view
        self._owed: deque[tuple[Indices, int]] = deque()
        self._call: _Call | None = None
        self._gauge = connection.gauges[endpoint.site]

    def request(self, indices: Indices, seed: int) -> None:
        self._owed.append((indices, seed))
        if self._call:
            self._send(self._call, indices, seed)
        elif len(self._owed) == 1:
            with suppress(Unavailable):  # `receive` tries again
                self._start()

    def _send(self, call: _Call, indices: Indices, seed: int) -> None:
        endpoint = self._endpoint
        narrowest = np.min_scalar_type(endpoint.survey.length)
        request = pb.ReadRequest(
            collection=endpoint.collection,
            dataset=endpoint.dataset,
            fingerprint=endpoint.survey.fingerprint,
            indices=indices.astype(narrowest).tobytes(),
            index_bytes=narrowest.itemsize,
            seed=seed,
            view=self._view,
            pack=self._gauge.packs,
        )
        call.sent.append((time.monotonic(), request.pack))
        call.requests.put(request)

    def _start(self) -> _Call:
        self._call = self._connection.at_site(self._endpoint.site, _Call)
        for indices, seed in self._owed:
            self._send(self._call, indices, seed)
        return self._call

    def receive(self) -> Block:
        site, patience = self._endpoint.site, self._endpoint.patience
        try:
            part = persist(self._next_part, patience)
        except Unavailable as error:
            raise Unavailable(
                f'Site "{site}" has been away for over {patience:g} seconds. Once it is back, iterating again goes '
                f"on from here; Federation(reconnect_timeout=...) waits longer. Last error: {error}"
            ) from None
        indices, seed = self._owed.popleft()
        if not 0 < part.length <= len(indices):
            raise InvalidArgument(f'Site "{site}" sent {part.length} rows for a request of {len(indices)}.')
        if part.length < len(indices):
            self._owed.appendleft((indices[part.length :], seed))
        return part

    def _next_part(self) -> Block:
        call = self._call or self._start()
        try:
            return self._gauged_part(call)
        except BaseException as error:
            self.close()
            if isinstance(error, grpc.RpcError):
                raise self._connection.failure(self._endpoint.site, call.channel, error) from None
            if isinstance(error, ConnectionError):
                raise Unavailable(f'Site "{self._endpoint.site}" ended the stream.') from None
            raise

    def _gauged_part(self, call: _Call) -> Block:
        """Reads the next part, and tells the gauge how long it took to come."""
        asked, asked_packed = call.sent[0]
        before = call.replies.arrived
        data, packed = receive_part(call.incoming)
        part = decode_part(data)
        now = call.replies.arrived
        passage = Passage(part.size, now - max(asked, before), part.seconds)
        if packed:
            passage.packing = packed.seconds
            passage.saved = sum(region.size - region.packed_size for region in packed.regions)
        self._gauge.note(passage, asked_packed, now)
        if part.length == len(self._owed[0][0]):
            call.sent.popleft()
        return part

    def close(self) -> None:
        if self._call:
            self._call.close()
        self._call = None
