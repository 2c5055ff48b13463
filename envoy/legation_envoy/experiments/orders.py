"""Checks that a task is one that the user signed for, and the operator approved."""

import hashlib

from legation_envoy.policy.failures import Refusal, refusing
from legation_envoy.policy.gate import Gate
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer
from legation_shared.experiments.job import Job
from legation_shared.experiments.proposals import params_summary
from legation_shared.experiments.secure.rules import STEPS, layouts_of
from legation_shared.experiments.signatures import verified

_MAX_REQUEST_BYTES = 256 << 20
_SUMMARISED_BYTES = 64 << 10  # of a call's params; the audit log has only the hash of larger ones


def check_task(task: pb.Task, job: Job, gate: Gate) -> None:
    operations = set(job.functions)
    if not operations & {"run", "call"} and not job.private:
        operations.add("rank")
    if job.roster:
        operations.update(STEPS)
    if task.operation not in operations:
        raise Refusal(f"The job has no operation {task.operation!r:.50}.", final=True)
    if task.operation in ("train", "validate"):
        expected = [layout.size for layout in layouts_of(job, task.operation)] or [job.form.layout.size]
        if list(task.sizes) != expected:
            raise Refusal("The director sent weights of another size than the job's model.", final=True)
    elif task.operation != "call" and (task.reuse or sum(task.sizes) > _MAX_REQUEST_BYTES):
        raise Refusal(f"The director's request for {task.operation} is malformed.", final=True)
    signed = gate.grant.subject.rounds
    approved = gate.require_permit().last_round
    if signed is not None and (task.rounds != signed or task.round > signed):
        raise Refusal(f"The director asks for round {task.round} of {task.rounds}; the job has {signed}.", final=True)
    if approved is not None and task.round > approved:
        raise Refusal(f"The approval covers {approved:,} round(s) or call(s). Ask the site's operator to widen it.")


class CallParams:
    """Hashes the params of a call of `fed.open`, as they pass on their way to the worker."""

    def __init__(self, task: pb.Task) -> None:
        self._task, self._hash = task, hashlib.sha256()
        self._pieces: list[Buffer] = []
        self._is_small = sum(task.sizes) <= _SUMMARISED_BYTES

    def add(self, piece: Buffer) -> None:
        self._hash.update(piece)
        if self._is_small:
            self._pieces.append(piece)

    def verify(self, experiment: str, gate: Gate) -> bytes:
        """Refuses them unless the user signed them, and returns their digest. All must have passed."""
        task, grant = self._task, gate.grant
        with refusing():
            terms, key = verified(pb.Terms, task.signed)
            grant.keys.check(grant.subject.user, key)
        expected = pb.Terms(experiment=experiment, call=task.round, params=self._hash.digest())
        if terms != expected or len(task.sizes) != 1 or task.reuse:
            raise Refusal("The call that came is not the one that its user signed.")
        return terms.params

    def summary(self) -> str:
        if self._is_small:
            return params_summary(b"".join(self._pieces))
        return f"{sum(self._task.sizes):,} bytes with SHA-256 {self._hash.hexdigest()}"
