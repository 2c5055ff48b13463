"""The weights that a site last got for an experiment. The next ones, and its answers, travel as changes of these."""

import itertools
import os
import tempfile
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from legation_shared.encoding import Buffer
from legation_shared.experiments.blobs import spans
from legation_shared.experiments.changes import (
    Base,
    digest_of_block,
    encode_block,
    encode_controls,
    probe_of,
    receive_block,
)
from legation_shared.experiments.job import Job
from legation_shared.wire.flow import Inflow

_MEMORY_BYTES = 256 << 20  # a larger model waits in a temporary file


class HeldModel:
    """It outlasts a call, so after a cut it holds the start of the new weights and the rest of the old."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.size, self._job = job.form.layout.size, job
        self._blocks: dict[int, Buffer] = {}
        self._probes: dict[int, Any] = {}
        self._file = None
        if self.size > _MEMORY_BYTES:
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (it lives as long as this)
            weakref.finalize(self, self._file.close)

    def _read(self, start: int, stop: int) -> Buffer:
        return os.pread(self._file.fileno(), stop - start, start) if self._file else self._blocks.get(start, b"")

    def _write(self, start: int, block: Buffer) -> None:
        if not self._file:
            self._blocks[start] = block
            return
        while block:
            count = os.pwrite(self._file.fileno(), block, start)
            start, block = start + count, memoryview(block)[count:]

    def digests(self) -> list[bytes]:
        """Of its blocks, as far as it has any."""
        blocks = (self._read(*span) for span in spans(self.size))
        return list(map(digest_of_block, itertools.takewhile(len, blocks)))

    async def receive(
        self, inflow: Inflow, write: Callable[[Callable[[], None]], Awaitable[None]]
    ) -> AsyncIterator[Buffer]:
        """Yields the blocks of the next weights, and keeps them. `write` waits out a full disk."""
        for span in spans(self.size):
            block = await receive_block(self._job, inflow, span, self._read, self._read)
            if self._file:
                await write(partial(self._write, span[0], block))
            else:
                self._write(span[0], block)
            self._probes[span[0]] = probe_of(block)
            yield block

    async def changes(self, content: Inflow, held: Sequence[bytes], controls_size: int) -> AsyncIterator[Buffer]:
        """Yields what travels for an answer's weights, and then its control variates. The director has `held`."""
        digests = iter(held)
        for start, stop in spans(self.size):
            pieces = [piece async for piece in content.pieces(stop - start)]
            base = Base(self._probes[start], partial(self._read, start, stop))
            yield encode_block(self._job, start, pieces, base, next(digests, b""))
        for start, stop in spans(controls_size):
            yield encode_controls(await content.view(stop - start))
