"""The part of the gate that a secure job's answers pass. It holds an answer between the steps of its sum."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

from legation_envoy.policy.masking import Summand, subject_of
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer, raw_bytes
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import Blob, offload
from legation_shared.experiments.job import Job
from legation_shared.experiments.secure import masks, summary
from legation_shared.experiments.secure.rules import VALUES
from legation_shared.experiments.secure.wide import Wide
from legation_shared.wire.flow import CHUNK_BYTES
from legation_shared.wire.framing import to_messages


class SecureExit:
    """Its methods raise InvalidArgument where the site must refuse."""

    def __init__(self, experiment: str, job: Job, site: str, identity_key: str) -> None:
        self._experiment, self._job, self._site, self._identity_key = experiment, job, site, identity_key
        self._summand: Summand | None = None
        self._has_offered = False

    async def offer(self, task: pb.Task, given: Sequence[Blob], answer: pb.Answer, parts: Sequence[Blob]) -> bytes:
        """Keeps an answer, and returns what leaves in its place."""

        def begin() -> bytes:
            subject = subject_of(self._experiment, self._job, task, given)
            announced = summary.announced(answer.metrics, answer.examples)
            party = masks.Party(self._site, self._identity_key, subject, announced)
            self._summand = Summand(party, self._job, task.operation, answer, parts, given[0])
            return party.offer.SerializeToString()

        self._has_offered = True
        return await offload(given[0].size, begin)

    async def step(self, name: str, request: Buffer, fewest: int) -> tuple[int, AsyncIterator[Buffer]] | None:
        """The size and the bytes of a masked message. None if its answer was given before a restart."""
        if not self._has_offered:
            return None
        if not (summand := self._summand):
            raise InvalidArgument("The director has asked twice for one step of a masked sum.")
        if name == VALUES:
            self._summand = None
        size, vectors = await asyncio.to_thread(summand.step, name, request, fewest)
        return size, _chunks(vectors)


async def _chunks(vectors: Iterator[Wide]) -> AsyncIterator[Buffer]:
    """Masks a chunk at a time, on the event loop. Handing each to a thread would cost more than it frees."""
    taken: list[Buffer] = []
    for vector in vectors:
        taken.append(raw_bytes(vector))
        if sum(map(len, taken)) >= CHUNK_BYTES:
            for message in to_messages(taken):
                yield message
            taken = []
    for message in to_messages(taken):
        yield message
