"""Serves streams to users, and records what leaves."""

import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, closing

import numpy as np

from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.policy.access import AccessPolicy
from legation_envoy.serving.gathering import EncodedRows, Gatherer, Request
from legation_protos.v1 import data_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.errors import InvalidArgument, Unavailable
from legation_shared.files import is_disk_full
from legation_shared.identity.certificates import Caller
from legation_shared.monitoring import meters
from legation_shared.quota import Quota
from legation_shared.wire.framing import to_messages
from legation_shared.wire.server import allow, current_call
from legation_shared.wire.surveys import survey_to_message

MAX_STREAMS = 256  # for each user
_AUDIT_SECONDS = 5


class _Ledger:
    """What one call has sent. A dataset's first part is on record before it leaves, and totals every few seconds."""

    def __init__(self, audit: Audit, user: str) -> None:
        self._audit, self._user, self._due = audit, user, 0.0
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
                self._record()

    def _record(self) -> None:
        try:
            self.close()
        except OSError as error:
            if is_disk_full(error):  # the stream waits, as for a site that is away
                raise Unavailable("The site's disk is full, so it cannot record what would leave.") from None
            raise

    def close(self) -> None:
        self._due = time.monotonic() + _AUDIT_SECONDS
        while self._samples:
            name, samples = self._samples.popitem()
            self._audit.record("streamed", user=self._user, dataset=name, samples=samples, bytes=self._bytes.pop(name))
            self._recorded.add(name)


class DataService:
    def __init__(self, catalogue: Catalogue, gatherer: Gatherer, policy: AccessPolicy, audit: Audit) -> None:
        self._catalogue, self._gatherer, self._policy, self._audit = catalogue, gatherer, policy, audit
        self._quota = Quota("streams", MAX_STREAMS)

    @allow("user")
    async def describe(self, request: pb.DescribeRequest, caller: Caller) -> pb.DatasetInfo:
        self._policy.require_stream(caller.who.name)
        return survey_to_message(request.dataset, await self._catalogue.find(request.dataset, publish=True))

    @allow("user")
    async def read(self, requests: AsyncIterator[pb.ReadRequest], caller: Caller) -> AsyncIterator[bytes]:
        user = caller.who.name
        current_call.get().require(lambda: self._policy.require_stream(user))
        with self._quota.held_by(user), closing(_Ledger(self._audit, user)) as ledger:
            async with aclosing(self._gatherer.answer(_parse(request) async for request in requests)) as parts:
                async for part in parts:
                    ledger.add(part)
                    for message in to_messages(part.buffers):
                        yield message


def _parse(request: pb.ReadRequest) -> Request:
    if len(request.indices) % 8:
        raise InvalidArgument(f"A request has {len(request.indices)} bytes of indices; expected 8 for each.")
    return request.dataset, request.fingerprint, np.frombuffer(request.indices, "<i8"), request.seed
