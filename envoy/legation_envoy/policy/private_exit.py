"""The part of the gate that a private job's answers pass. Each step has one answer, however often it is asked.

Its methods block.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from legation_envoy.config import Privacy
from legation_envoy.policy.ledger import Charge, Ledger
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.checksums import checked_content, write_checked
from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.blobs import Blob, sha256_of
from legation_shared.experiments.job import Job
from legation_shared.experiments.private import parse_private
from legation_shared.wire.framing import framed

_KEPT_STEPS = 6  # a director that restarts goes back by up to two rounds


class PrivateExit:
    def __init__(self, job: Job, charge: Charge, ledger: Ledger, folder: Path, on_charge: Callable[[], object]) -> None:
        self._job, self._charge, self._ledger, self._folder, self._on_charge = job, charge, ledger, folder, on_charge
        self._rounds = parse_private(job.private).rounds

    def _step(self, task: pb.Task) -> int:
        """Numbers the tasks in their order: each round's train, and then its validate."""
        if task.operation not in self._job.functions or not 1 <= task.round <= self._rounds:
            raise InvalidArgument(f"The noise was set for rounds 1 to {self._rounds}, and for no other task.")
        return 2 * task.round + (task.operation == "validate")

    def _path(self, step: int) -> Path:
        return self._folder / f"answer-{step}"

    def recall(self, task: pb.Task, weights: Blob, budget: Privacy) -> bytes | None:
        """Charges the experiment. Returns the answer that has left for this step before, framed and with its parts."""
        step = self._step(task)
        was_paid = self._charge.experiment in self._ledger.charges
        self._ledger.pay(self._charge, budget, user=self._job.user, experiment=self._job.name)
        if not was_paid:
            self._on_charge()
        if step > self._ledger.charges[self._charge.experiment].released:
            return None
        return self._stored(step, sha256_of(weights))

    def keep(self, task: pb.Task, weights: Blob, answer: pb.Answer, parts: Sequence[Buffer]) -> bytes:
        """Stores a new answer, and returns the one that may leave."""
        step, digest = self._step(task), sha256_of(weights)
        with self._ledger.releasing(self._charge.experiment, step) as is_new:
            if not is_new:
                return self._stored(step, digest)
            content = b"".join([framed(answer), *parts])
            write_checked(self._path(step), [digest, content])
        self._path(step - _KEPT_STEPS).unlink(missing_ok=True)
        return content

    def _stored(self, step: int, digest: bytes) -> bytes:
        """Reads the answer to a step, which must have been given for the weights with that digest."""
        path = self._path(step)
        stored = checked_content(path, path.read_bytes()) if path.exists() else b""
        if not stored.startswith(digest):
            cause = "for other weights" if stored else "and that answer is no longer kept"
            raise InvalidArgument(
                f"It has answered this round before, {cause}. Another would spend more than was charged."
            )
        return stored[len(digest) :]
