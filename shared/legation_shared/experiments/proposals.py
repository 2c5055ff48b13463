"""What a site holds of an experiment until its operator has approved it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.job import Job, check_sha256
from legation_shared.experiments.tensors import unpack
from legation_shared.identity.principal import check_name

MAX_REVIEWED_PARAMS = 4 << 20  # bytes; larger params are outlined
_OUTLINED_CHARACTERS = 1 << 18
_SUMMARY_CHARACTERS = 4000
_ARRAY_VALUES = 16  # larger arrays are shown by dtype and shape


class Model(NamedTuple):
    """What stands for a job's form."""

    layout: str
    """A digest of the tensors' names, dtypes and shapes, and of how much of them a site sends."""
    form: str
    """A digest of the whole form."""
    tensors: int
    update_bytes: int

    @staticmethod
    def of(job: Job) -> "Model":
        size = job.form.layout.size + (job.form.controls.size if job.controls else 0)
        layout = _json_digest([[entry[:3] for entry in job.tensors], size])
        return Model(layout, _json_digest([job.tensors, job.metadata, job.ties]), len(job.tensors), size)


@dataclass(frozen=True)
class Proposal:
    job: Job
    """Without the model's layout, and with an outline in place of large params."""
    whole_digest: str
    """That of the whole job. It differs from that of `job` only for large params."""
    model: Model
    revocations: int = 0
    """How many keys had been revoked under the user's name. An approval holds only while that stays the same."""
    operations: list[str] = field(default_factory=list)
    """Those of the job that will be asked for."""
    rounds: int | None = None
    """None in a request of version 1."""
    sites: list[str] = field(default_factory=list)
    signatures: list[pb.Signed] = field(default_factory=list)

    @staticmethod
    def of(job: Job, **others: Any) -> "Proposal":
        shown = replace(job, tensors=[], metadata=None, ties=[], outline="")
        whole_digest = shown.digest()
        if len(job.params) > MAX_REVIEWED_PARAMS:
            shown = replace(shown, params=b"", outline=_outline(job.params))
        return Proposal(shown, whole_digest, Model.of(job), **others)

    def to_message(self) -> pb.Proposal:
        parts: dict[str, Any] = {"job": self.job.to_message(), "model": pb.Proposal.Model(**self.model._asdict())}
        return pb.Proposal(**vars(self) | parts)

    @staticmethod
    def from_message(message: pb.Proposal, params: bytes) -> "Proposal":
        job = Job.from_message(message.job, params)
        if len(job.params) + len(job.outline) > MAX_REVIEWED_PARAMS or job.tensors:
            raise InvalidArgument("The proposal holds more than a review needs.")
        if not set(message.operations) <= job.functions.keys():
            raise InvalidArgument("The proposal names an operation that its job lacks.")
        return Proposal(
            job=job,
            whole_digest=check_sha256(message.whole_digest),
            model=Model(*(getattr(message.model, name) for name in Model._fields)),
            revocations=message.revocations,
            operations=list(message.operations),
            rounds=message.rounds if message.HasField("rounds") else None,
            sites=[check_name("site", site) for site in message.sites],
            signatures=list(message.signatures),
        )

    def job_checksum(self) -> str:
        """Covers all that the user chose of the job. Stored signatures hold it, so it must never change."""
        chosen = replace(self.job, origin="").chosen() | {"params": hashlib.sha256(self.job.params).hexdigest()}
        return _json_digest([chosen, self.whole_digest, self.model])

    def params_text(self) -> str:
        """Plain values in full, since code can act on any part of them. Large arrays by dtype and shape."""
        if "call" in self.job.functions:
            return "any that the user passes, in any number of calls"
        return self.job.outline or "".join(_words(unpack(self.job.params, torch=False)))


def params_summary(params: bytes) -> str:
    """The start of each param, for a log."""
    return _shares(unpack(params, torch=False, copy_arrays=False), _SUMMARY_CHARACTERS)


def _json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _outline(params: bytes) -> str:
    shares = _shares(unpack(params, torch=False, copy_arrays=False), _OUTLINED_CHARACTERS)
    return f"{len(params):,} bytes with SHA-256 {hashlib.sha256(params).hexdigest()}: {shares}"


def _shares(values: dict[str, Any], characters: int) -> str:
    """Each param gets an equal share, so that a long one cannot push the others out of sight."""
    share = max(characters // max(len(values), 1), 40)
    entries = [_start_of({name: value}, share) for name, value in list(values.items())[: characters // share]]
    left_out = f", and {len(values) - len(entries):,} more" if len(entries) < len(values) else ""
    return ", ".join(entries) + left_out


def _start_of(value: Any, length: int) -> str:
    words = []
    for word in _words(value, length):
        words.append(word[:length])
        length -= len(word)
        if length < 0:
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
