"""Moves weights to and from one site, as changes of what the other end holds."""

import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from legation_shared.encoding import Buffer
from legation_shared.experiments.blobs import Blob, spans
from legation_shared.experiments.changes import Base, digest_of_block, encode_block, probe_of, receive_block
from legation_shared.experiments.job import Job
from legation_shared.wire.flow import Inflow


class Downloads:
    """Sends weights to a site over one call, and remembers what it was sent last."""

    def __init__(self, job: Job, held: Sequence[bytes]) -> None:
        """`held` has the digests of the blocks that the site has from earlier calls."""
        self._job, self._held = job, list(held)
        self._probes: dict[int, Any] = {}
        self._last: weakref.ref[Blob] | None = None  # so that a site that sits out keeps no old model alive

    def messages(self, weights: Blob, recent: Sequence[Blob]) -> Iterator[bytes]:
        """Yields a message for each block. `recent` are the weights that blocks from earlier calls may belong to."""
        digests = iter(self._held)
        self._held = []  # these weights take their place
        last = self._last() if self._last else None
        self._last = weakref.ref(weights)
        for span, block in zip(spans(weights.size), weights.chunks(), strict=True):
            base = Base(self._probes[span[0]], partial(last.read, *span)) if last else None
            if held := next(digests, b""):
                earlier = (blob.read(*span) for blob in recent if blob is not weights)
                base = next((Base.of(own) for own in earlier if digest_of_block(own) == held), None)
            self._probes[span[0]] = probe_of(block)
            yield encode_block(self._job, span[0], [block], base, held)


class Upload:
    """The weights of an answer, as far as they have come."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._filled = 0

    def digests(self) -> list[bytes]:
        return [digest_of_block(self.blob.read(*span)) for span in spans(self._filled)]

    def _read(self, start: int, stop: int) -> Buffer:
        return self.blob.read(start, stop) if stop <= self._filled else b""

    async def receive(self, job: Job, inflow: Inflow, given: Blob, earlier: "Upload | None") -> None:
        """Fills the blob. `given` are the weights of the task, and `earlier` an answer to it that was cut."""
        for span in spans(self.blob.size):
            self.blob.append(await receive_block(job, inflow, span, given.read, earlier._read if earlier else None))
            self._filled = span[1]
