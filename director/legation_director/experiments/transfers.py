"""Moves weights to and from one site, as changes of what the other end holds."""

import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from legation_shared.encoding import Buffer
from legation_shared.experiments.aggregation import check_block
from legation_shared.experiments.blobs import Blob, FileBlob, MemoryBlob, spans
from legation_shared.experiments.changes import Base, digest_of_block, encode_block, probe_of, receive_block
from legation_shared.experiments.job import Job
from legation_shared.wire.flow import Inflow

_RECENT = 2


@dataclass(eq=False)
class Version:
    """Weights that were sent. They are kept for as long as a site holds them."""

    blob: Blob


class Versions:
    """The last two versions of an experiment's weights. Older ones that sites still hold wait on disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.recent: deque[Version] = deque()

    def of(self, weights: Blob) -> Version:
        return next((version for version in self.recent if version.blob is weights), Version(weights))

    def add(self, weights: Blob) -> None:
        if any(version.blob is weights for version in self.recent):
            return
        self.recent.append(Version(weights))
        if len(self.recent) <= _RECENT:
            return
        still_held = weakref.ref(self.recent.popleft())()  # None unless a site has sat out since
        if still_held and isinstance(still_held.blob, MemoryBlob):
            on_disk = FileBlob.temporary(self._folder, weights.size)
            on_disk.append(still_held.blob.data)
            still_held.blob = on_disk


class Downloads:
    """Sends weights to a site over one call, and remembers what it was sent last."""

    def __init__(self, job: Job, versions: Versions, held: Sequence[bytes]) -> None:
        """`held` has the digests of the blocks that the site has from earlier calls."""
        self._job, self._versions, self._held = job, versions, list(held)
        self._probes: dict[int, Any] = {}
        self._last: Version | None = None

    def messages(self, weights: Blob) -> Iterator[bytes]:
        """Yields a message for each block."""
        digests = iter(self._held)
        self._held = []  # these weights take their place
        last = self._last
        self._last = self._versions.of(weights)
        for span, block in zip(spans(weights.size), weights.chunks(), strict=True):
            base = Base(self._probes[span[0]], partial(last.blob.read, *span)) if last else None
            if held := next(digests, b""):
                earlier = (version.blob.read(*span) for version in self._versions.recent if version is not self._last)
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
        """Fills the blob, with checked values. `given` are the task's weights, and `earlier` an answer that was cut."""
        for span in spans(self.blob.size):
            block = await receive_block(job, inflow, span, given.read, earlier._read if earlier else None)
            check_block(job.form.layout, span[0], block, given)  # now, while it is in the CPU's cache
            self.blob.append(block)
            self._filled = span[1]
