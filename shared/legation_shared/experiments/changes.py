"""Sends a model block by block, each as how it differs from a block that the receiver holds. Nothing is lost."""

import hashlib
import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from legation_protos.v1.exchange_pb2 import Change
from legation_shared.checksums import Checksum
from legation_shared.encoding import Buffer, raw_bytes
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import spans
from legation_shared.experiments.job import Job
from legation_shared.experiments.quantising import (
    GROUP,
    Steps,
    change_between,
    rounded_within,
    stepped,
    steps_of,
    values_of,
)
from legation_shared.wire.compression import compress, decompress_into
from legation_shared.wire.flow import CHUNK_BYTES, Inflow
from legation_shared.wire.framing import blank, framed

_LEAST_BYTES = 16 << 10  # a smaller model travels whole
_WHOLE = framed(Change(kind=Change.WHOLE))
_ZEROS = memoryview(bytes(CHUNK_BYTES))
_PROBE_STRIDE = 1021  # words
_LEAST_UNCHANGED = 1 / 16  # of a block, below which it goes whole

Blocks = Callable[[int, int], Buffer]
"""Reads a block, from where it starts and stops. It gives less if it has no such block."""


def travels_as_changes(job: Job, operation: str) -> bool:
    """Whether a task's weights, and any control variates, go to the site as changes."""
    return operation in ("train", "validate") and job.form.layout.size >= _LEAST_BYTES


def returns_as_changes(job: Job, operation: str) -> bool:
    """Whether an answer's weights come back as changes. Under masks they do not, as all must look changed."""
    return operation == "train" and not job.roster and travels_as_changes(job, operation)


def digest_of_block(block: Buffer) -> bytes:
    return hashlib.sha256(block).digest()


def _words(block: Buffer) -> Any:
    return np.frombuffer(block, np.uint8 if len(block) % 4 else np.uint32)


def probe_of(block: Buffer) -> Any:
    """A few of its words, which tell whether another block has enough in common with it."""
    return _words(block)[::_PROBE_STRIDE].copy()


class Base(NamedTuple):
    """A block that the receiver holds. It is read only if its probe shows that to be of use."""

    probe: Any
    read: Callable[[], Buffer]

    @staticmethod
    def of(block: Buffer) -> "Base":
        return Base(probe_of(block), lambda: block)


def encode_block(job: Job, start: int, pieces: Sequence[Buffer], base: Base | None, held: bytes = b"") -> bytes:
    """Returns a frame with the bytes that follow it. `held` is the digest of what an earlier transfer left there."""
    whole = b"".join([_WHOLE, *pieces])
    block = memoryview(whole)[len(_WHOLE) :]
    if held and held == digest_of_block(block):
        return framed(Change(kind=Change.HELD, crc=Checksum.of([block]).crc))
    if not base:
        return whole
    steps = b""
    if job.compress and not _is_same(block, base):
        steps, reached = _with_steps(job, start, block, base.read())
        base = Base.of(reached)
    return _patch(block, base, steps) or whole


def _is_same(block: Buffer, base: Base) -> bool:
    return np.array_equal(probe_of(block), base.probe) and np.array_equal(_words(block), _words(base.read()))


def _patch(block: Buffer, base: Base, steps: bytes = b"") -> bytes | None:
    """Returns a frame and the words that differ from `base`, or None if nearly all do."""
    if np.count_nonzero(probe_of(block) == base.probe) < _LEAST_UNCHANGED * len(base.probe):
        return None
    change = Change(kind=Change.PATCHED, steps=steps, crc=Checksum.of([block]).crc)
    words = _words(block)
    differs = words != _words(base.read())
    if not differs.any():
        return framed(change)
    change.places = compress(np.packbits(differs).data)
    return framed(change) + raw_bytes(words[differs])


def _zeros(start: int, stop: int) -> Buffer:
    return _ZEROS[: stop - start]


def encode_controls(block: Buffer) -> bytes:
    """Encodes a block of control variates as its change from zeros, which those of frozen layers are."""
    return _patch(block, Base.of(_zeros(0, len(block)))) or _WHOLE + block


async def receive_controls(job: Job, inflow: Inflow, size: int) -> AsyncIterator[Buffer]:
    for span in spans(size):
        yield await receive_block(job, inflow, span, _zeros, None)


def _with_steps(job: Job, start: int, block: Buffer, base: Buffer) -> tuple[bytes, Buffer]:
    """The steps that take `base` nearest to `block`, packed, and where they take it."""
    reached = memoryview(bytearray(base))
    found = []
    for part in rounded_within(job.form.layout, start, start + len(block)):
        old = values_of(reached, part)
        steps = steps_of(change_between(old, values_of(block, part)))
        found.append(steps)
        old[:] = stepped(old, steps)
    return compress(b"".join(array.tobytes() for steps in found for array in steps)), reached


def _take_steps(job: Job, start: int, block: memoryview, packed: bytes) -> None:
    """Moves `block`, in place, by the steps that `_with_steps` packed."""
    parts = [values_of(block, part) for part in rounded_within(job.form.layout, start, start + len(block))]
    sizes = [size for values in parts for size in (math.ceil(len(values) / GROUP), len(values))]
    arrays = np.split(np.frombuffer(decompress_into(packed, blank(sum(sizes))), np.int8), np.cumsum(sizes))
    for values, exponents, counts in zip(parts, arrays[::2], arrays[1::2], strict=False):
        values[:] = stepped(values, Steps(exponents, counts))


async def receive_block(
    job: Job, inflow: Inflow, span: tuple[int, int], base: Blocks | None, held: Blocks | None
) -> Buffer:
    """The next block. `base` and `held` read what it may refer to, and are called only if it does."""
    start, stop = span
    if await inflow.skip(_WHOLE):  # the usual case, which then needs no parsing
        return await inflow.view(stop - start)
    change = await inflow.message(Change, 2 * CHUNK_BYTES)
    if change.kind == Change.WHOLE:
        return await inflow.view(stop - start)
    source = {Change.HELD: held, Change.PATCHED: base}.get(change.kind)
    if source is None or len(known := source(start, stop)) != stop - start:
        raise InvalidArgument("A block of weights refers to one that was never sent.")
    block = memoryview(bytearray(known)) if change.steps or change.places else memoryview(known)
    if change.steps:
        _take_steps(job, start, block, change.steps)
    if change.places:
        words = _words(block)
        bits = np.frombuffer(decompress_into(change.places, blank(math.ceil(len(words) / 8))), np.uint8)
        differs = np.unpackbits(bits, count=len(words)).view(bool)
        words[differs] = np.frombuffer(await inflow.read(np.count_nonzero(differs) * words.itemsize), words.dtype)
    if Checksum.of([block]).crc != change.crc:
        raise InvalidArgument(
            "A block of weights does not match its checksum, so the copy that it builds on is damaged at one end. "
            "Call exp.resume()."
        )
    return block
