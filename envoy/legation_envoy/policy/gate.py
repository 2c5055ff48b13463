"""The one way out of a site for an experiment. Nothing that a worker says of its own output is believed."""

import asyncio
import logging
import re
import secrets
import traceback
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeVar

from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.approvals import Approvals, Decision, Subject
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.encoding import Buffer
from legation_shared.errors import Damaged, InvalidArgument, NotFound
from legation_shared.experiments.job import MAX_RESULT_BYTES, MAX_TEXT, Job
from legation_shared.experiments.metrics import check_examples, check_metrics
from legation_shared.files import is_disk_full
from legation_shared.wire.flow import outflow

log = logging.getLogger("legation")

T = TypeVar("T")
POLL_SECONDS = 0.25
_MAX_FRAMES = 100


class Refusal(Exception):
    """Its text holds no site data and no path. That of any other exception stays in the site's log."""

    def __init__(self, text: str, final: bool = False) -> None:
        """It is `final` if trying again would not help."""
        super().__init__(text)
        self.final = final


class Withdrawn(Exception):
    """The approval no longer holds, so nothing more may leave."""


class Gate:
    subject: Subject
    """Known from the proposal on."""

    def __init__(self, experiment: str, call: Any, folder: Path) -> None:
        self._experiment, self._call = experiment, call
        self._approvals, self._audit = Approvals(folder), Audit(folder)
        self.label = f"Experiment {experiment}"
        self._is_sending = False
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        await self._send(pb.Opening(experiment=self._experiment))

    async def was_cut_short(self) -> bool:
        """Whether a reply has been left unfinished. Another would then be taken for the rest of it."""
        async with self._turn:
            return self._is_sending

    def learn(self, subject: Subject, policy: AccessPolicy) -> None:
        self._policy = policy
        self.subject, self.label = subject, f'Experiment "{subject.experiment}" of user "{subject.user}"'

    def decision(self) -> Decision | None:
        if decision := self._approvals.decision(self.subject):
            return decision
        return {"approved": True, "by": "access.run"} if self._policy.may_run(self.subject.user) else None

    def require_approval(self) -> None:
        decision = self.decision()
        if not decision or not decision["approved"]:
            raise Withdrawn

    async def tell(self, reply: pb.Reply, output: str = "") -> None:
        """Sends the envoy's own words. A worker's `output` leaves only for a user who may stream the data anyway."""
        await self._send(self._with_output(reply, output))

    async def tell_stalled(self, stalled: bool) -> None:
        log.warning("%s %s", self.label, "waits, as the disk is full. Free some space." if stalled else "goes on.")
        await self.tell(pb.Reply(stalled="its disk is full" if stalled else ""))

    async def tell_error(self, error: Exception, output: str = "") -> None:
        """Logs a failure of the envoy's own, and sends what the researcher may be told of it."""
        failure = pb.Failure(text=self._public_text(error), final=isinstance(error, Refusal) and error.final)
        if not await self.was_cut_short():
            await self.tell(pb.Reply(failure=failure), output)

    async def pass_failure(self, job: Job, reply: pb.WorkerReply, output: str) -> None:
        """An exception's message may hold site data, so it goes only where the output does."""
        self.require_approval()
        failure = pb.Failure(text=_described(job, reply.raised) if reply.HasField("raised") else reply.problem[:2000])
        if message := reply.raised.message[:MAX_TEXT]:
            log_id = secrets.token_hex(4)
            log.warning("%s failed, id %s: %s", self.label, log_id, message)
            if self._policy.may_stream(self.subject.user):
                failure.private = message
            else:
                failure.text += f"\nIts message may hold site data, so it stays in the site's log, under id {log_id}."
        await self.tell(pb.Reply(failure=failure), output)

    def check_answer(self, job: Job, task: pb.Task, answer: pb.Answer) -> None:
        """Refuses more, or other, than the task asks for."""
        try:
            check_metrics(answer.metrics)
            check_examples(task.operation, answer.examples)
            _check_sizes(job, task, list(answer.sizes))
        except InvalidArgument as error:
            raise Refusal(str(error)) from None
        if answer.metrics and task.operation not in ("train", "validate"):
            raise Refusal(f"It returned metrics from {task.operation}; expected none.")

    async def pass_answer(
        self, job: Job, task: pb.Task, answer: pb.Answer, content: AsyncIterator[Buffer], output: str
    ) -> None:
        """Checks the grant and the sizes, writes the audit entry, and only then sends."""
        self.require_approval()
        self.check_answer(job, task, answer)
        facts = {"round": task.round, "phase": task.operation, "bytes": sum(answer.sizes)}
        await self.record("sent", **facts, metrics=len(answer.metrics) + bool(answer.examples))
        await self._send(self._with_output(pb.Reply(answer=answer), output), content)

    async def record(self, event: str, **facts: Any) -> None:
        about = {"user": self.subject.user, "experiment": self.subject.experiment, "digest": self.subject.digest}
        await self.write(lambda: self._audit.record(event, **about, **facts))

    async def write(self, write: Callable[[], T]) -> T:
        """Runs a write on a thread. While the disk is full, tells the director so and tries again."""
        stalled = False
        while True:
            try:
                result = await asyncio.to_thread(write)
                break
            except OSError as error:
                if not is_disk_full(error):
                    raise
            if not stalled:
                stalled = True
                await self.tell_stalled(True)
            await asyncio.sleep(POLL_SECONDS)
        if stalled:
            await self.tell_stalled(False)
        return result

    def _with_output(self, reply: pb.Reply, output: str) -> pb.Reply:
        if output and self._policy.may_stream(self.subject.user):
            reply.output = output
        return reply

    async def _send(self, message: pb.Opening | pb.Reply, content: AsyncIterator[Buffer] | None = None) -> None:
        async with self._turn:
            self._is_sending = True
            first = await anext(content, b"") if content else b""
            for sent in outflow(message, [first]):
                await self._call.write(sent)
            while content and (piece := await anext(content, b"")):
                await self._call.write(bytes(piece))
            self._is_sending = False

    def _public_text(self, error: Exception) -> str:
        cause = error.__cause__ if isinstance(error, Refusal) else error
        if cause is None:
            log.warning("%s: %s", self.label, error)
            return str(error)
        log_id = secrets.token_hex(4)
        foreseen = isinstance(cause, Damaged | NotFound | OSError)
        log.error("%s failed, id %s: %s", self.label, log_id, cause, exc_info=None if foreseen else cause)
        if isinstance(error, Refusal):
            text = str(error)
        elif isinstance(error, Damaged):
            text = "A file in the site's home is damaged."
        else:
            text = f"The envoy met an unexpected {type(error).__name__}."
        return f"{text} The site's log has more, under id {log_id}."


def _check_sizes(job: Job, task: pb.Task, sizes: list[int]) -> None:
    if task.operation in ("run", "call"):
        if len(sizes) != 1 or sizes[0] > MAX_RESULT_BYTES:
            raise InvalidArgument(f"It returned {sum(sizes):,} bytes; expected at most {MAX_RESULT_BYTES:,}.")
        return
    expected = []
    if task.operation == "rank":
        expected = [2 * size for size in task.sizes[1:]]
    elif task.operation == "train":
        expected = [job.form.layout.size, job.form.controls.size] if job.controls else [job.form.layout.size]
    if sizes != expected:
        raise InvalidArgument(f"It returned {sum(sizes):,} bytes in {len(sizes)} part(s); expected {sum(expected):,}.")


def _described(job: Job, raised: pb.WorkerReply.Raised) -> str:
    """An exception's type, and its frames in the approved source, which is where their text is taken from."""
    frames = []
    for frame in raised.frames[-_MAX_FRAMES:]:
        source = job.files.get(frame.path, "")
        lines = source.split("\n")
        if source and 0 < frame.line <= len(lines):
            is_unnamed = re.fullmatch(r"<(module|lambda|genexpr|(list|dict|set)comp)>", frame.function)
            function = frame.function if is_unnamed or frame.function in re.findall(r"\w+", source) else "?"
            frames.append((frame.path, frame.line, function, lines[frame.line - 1].strip()))
    kind = raised.type if re.fullmatch(r"\w{1,64}", raised.type) else "An exception"
    return f"{kind} was raised.\n{''.join(traceback.StackSummary.from_list(frames).format())}".rstrip()
