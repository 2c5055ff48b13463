"""What a site holds of an experiment until its operator has approved it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import Job, check_sha256, digest_of
from legation_shared.experiments.tensors import unpack

MAX_REVIEWED_PARAMS = 4 << 20  # bytes; larger params are outlined
_OUTLINED_CHARACTERS = 1 << 18
_ARRAY_VALUES = 16  # larger arrays are shown by dtype and shape


@dataclass(frozen=True)
class Proposal:
    job: Job
    """Without the model's layout, and with an outline in place of large params. Its digest is the one reviewed."""
    whole_digest: str
    """That of the whole job. The two differ only for large params."""
    revocations: int
    """How many keys had been revoked under the user's name. An approval holds only while that stays the same."""
    operations: list[str]
    """Those of the job that will be asked for."""

    @staticmethod
    def of(job: Job, revocations: int, operations: list[str]) -> "Proposal":
        shown = replace(job, tensors=[], metadata=None, ties=[], outline="")
        whole_digest = shown.digest()
        if len(job.params) > MAX_REVIEWED_PARAMS:
            shown = replace(shown, params=b"", outline=_outline(job.params))
        return Proposal(shown, whole_digest, revocations, operations)

    def to_message(self) -> pb.Proposal:
        return pb.Proposal(
            job=self.job.to_message(),
            whole_digest=self.whole_digest,
            revocations=self.revocations,
            operations=self.operations,
        )

    @staticmethod
    def from_message(message: pb.Proposal, params: bytes) -> "Proposal":
        job = Job.from_message(message.job, params)
        if len(job.params) + len(job.outline) > MAX_REVIEWED_PARAMS or job.tensors:
            raise InvalidArgument("The proposal holds more than a review needs.")
        if not set(message.operations) <= job.functions.keys():
            raise InvalidArgument("The proposal names an operation that its job lacks.")
        return Proposal(job, check_sha256(message.whole_digest), message.revocations, list(message.operations))

    def checksum(self) -> str:
        """Covers all of it."""
        return digest_of(vars(self) | {"job": self.job.stored()})

    def params_text(self) -> str:
        """Plain values in full, since code can act on any part of them. Large arrays by dtype and shape."""
        if "call" in self.job.functions:
            return "any that the user passes, in any number of calls"
        return self.job.outline or "".join(_words(unpack(self.job.params, torch=False)))


def _outline(params: bytes) -> str:
    """Each param gets an equal share, so that a long one cannot push the others out of sight."""
    values = unpack(params, torch=False, copy_arrays=False)
    share = max(_OUTLINED_CHARACTERS // len(values), 40)
    entries = [_start_of({name: value}, share) for name, value in list(values.items())[: _OUTLINED_CHARACTERS // share]]
    left_out = f", and {len(values) - len(entries):,} more" if len(entries) < len(values) else ""
    return f"{len(params):,} bytes with SHA-256 {hashlib.sha256(params).hexdigest()}: {', '.join(entries)}{left_out}"


def _start_of(value: Any, length: int) -> str:
    words = []
    for word in _words(value, length):
        words.append(word[:length])
        if (length := length - len(word)) < 0:
            return "".join(words) + "[the rest is too long to review]"
    return "".join(words)


def _words(value: Any, longest: int | None = None) -> Iterator[str]:
    """A value as text, piece by piece. With `longest` it is the same on every Python and NumPy, as digests need."""
    if isinstance(value, dict):
        yield "{"
        for at, (key, item) in enumerate(value.items()):
            yield ", " if at else ""
            yield from _words(key, longest)
            yield ": "
            yield from _words(item, longest)
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for at, item in enumerate(value):
            yield ", " if at else ""
            yield from _words(item, longest)
        yield "]"
    elif isinstance(value, np.ndarray | np.generic):
        yield _array_text(value)
    elif longest and isinstance(value, str | bytes):
        yield ascii(value[:longest])
    else:
        yield repr(value)


def _array_text(array: Any) -> str:
    kind = array.dtype.kind
    name = array.dtype.name if kind in "biufcV" else array.dtype.str
    if array.size > _ARRAY_VALUES or not array.nbytes:
        return f"<{name} array of shape {array.shape}>"
    if kind == "U":  # NumPy fails on a code point that is not valid
        text = array.tobytes().decode("utf-32-le", "backslashreplace")
        return f"<{name} array of shape {array.shape}: {text!a}>"
    values = array.tolist() if kind in "biufc" and array.itemsize <= 8 else array.tobytes()
    return f"<{name}: {values!a}>"
