"""What a site holds of an experiment until its operator has approved it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import MAX_SOURCE_BYTES, Job
from legation_shared.experiments.parsing import parse, parse_job
from legation_shared.experiments.tensors import unpack

MAX_REVIEWED_PARAMS = 4 << 20  # bytes; larger params are outlined
MAX_PROPOSAL_BYTES = 12 * MAX_SOURCE_BYTES + 2 * MAX_REVIEWED_PARAMS  # JSON may spend 12 bytes on a character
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

    @staticmethod
    def of(job: Job, revocations: int) -> "Proposal":
        shown = replace(job, tensors=[], metadata=None, outline="")
        whole_digest = shown.digest()
        if len(job.params) > MAX_REVIEWED_PARAMS:
            shown = replace(shown, params=b"", outline=_outline(job.params))
        return Proposal(shown, whole_digest, revocations)

    def fields(self) -> dict[str, Any]:
        return vars(self) | {"job": vars(self.job)}

    @staticmethod
    def parse(fields: Any) -> "Proposal":
        proposal = parse(Proposal, fields)
        job = parse_job(vars(proposal.job))
        if not re.fullmatch(r"[0-9a-f]{64}", proposal.whole_digest):
            raise InvalidArgument("The proposal's digest is malformed.")
        if len(job.params) + len(job.outline) > MAX_REVIEWED_PARAMS or job.tensors:
            raise InvalidArgument("The proposal holds more than a review needs.")
        return proposal

    def params_text(self) -> str:
        """Plain values in full, since code can act on any part of them. Large arrays by dtype and shape."""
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
