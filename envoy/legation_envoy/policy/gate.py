"""The one way out of a site for an experiment or a question. Nothing that a worker says of its output is believed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from legation_envoy.experiments.held import HeldModel
from legation_envoy.policy import allowance
from legation_envoy.policy.failures import Refusal, described, kept_as, public_text, refusing
from legation_envoy.policy.grant import Grant, Permit
from legation_envoy.policy.private_exit import PrivateExit
from legation_envoy.policy.secure_exit import SecureExit
from legation_envoy.policy.withheld import Message, Withheld, new_message_id
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.audit import Audit
from legation_shared.encoding import Buffer
from legation_shared.errors import AccessDenied, Damaged, InvalidArgument, LegationError, NotFound, Unavailable
from legation_shared.experiments.blobs import Blob, PiecesBlob
from legation_shared.experiments.changes import returns_as_changes
from legation_shared.experiments.job import FEWEST_IN_A_SUM, MAX_TEXT, Job
from legation_shared.experiments.metrics import check_examples, check_metrics
from legation_shared.files import is_disk_full
from legation_shared.wire.flow import CHUNK_BYTES, Inflow, outflow
from legation_shared.wire.framing import to_messages

log = logging.getLogger("legation")

T = TypeVar("T")
POLL_SECONDS = 0.25
_MAX_PROBLEM_TEXT = 2000


class Withdrawn(Exception):
    """The approval no longer holds, so nothing more may leave."""


class Result(NamedTuple):
    """What a task came to."""

    answer: pb.Answer
    content: Inflow
    """Holds its parts."""
    given: Sequence[Blob] = ()
    """The task's own parts. Only a secure or private job needs them."""
    output: str = ""


class Gate:
    grant: Grant
    """Known from the proposal on."""

    def __init__(self, experiment: str, call: Any, folder: Path) -> None:
        self._experiment, self._call = experiment, call
        self._audit, self._withheld = Audit(folder), Withheld(folder)
        self.label = f"Experiment {experiment}"
        self._about = {"user": "?", "experiment": experiment}
        self._metric_bytes = 0  # that have left for the last train or validate
        self._secure: SecureExit | None = None
        self._private: PrivateExit | None = None
        self._is_sending = False
        self._turn = asyncio.Lock()

    async def open(self) -> None:
        await self._send(pb.Opening(experiment=self._experiment))

    async def was_cut_short(self) -> bool:
        """Whether a reply has been left unfinished. Another would then be taken for the rest of it."""
        async with self._turn:
            return self._is_sending

    def learn(self, grant: Grant, job: Job) -> None:
        """Takes the experiment's grant and names, once its proposal has come."""
        self.grant = grant
        self._most_metric_bytes = allowance.metric_bytes(job)
        self.label = f'Experiment "{job.name}" of user "{job.user}"'
        self._about = {"user": job.user, "experiment": job.name, "digest": grant.subject.digest}

    def learn_question(self, user: str, words: str) -> None:
        self.label = f'A question of user "{user}"'
        self._about = {"user": user, "question": words}

    def mask_with(self, secure: SecureExit) -> None:
        self._secure = secure

    def charge_with(self, private: PrivateExit) -> None:
        self._private = private

    async def recall(self, task: pb.Task, given: Sequence[Blob]) -> Result | None:
        """For a private job, charges the budget, and returns what has left for this task before."""
        if not self._private:
            return None
        self.require_permit()
        with refusing():
            stored = await self.write(partial(self._private.recall, task, given[0], self.grant.access.privacy))
        return await _stored_result(stored, given) if stored else None

    async def _keep_private(self, task: pb.Task, result: Result) -> Result:
        """Stores a private job's answer, and returns the one that may leave: the first for that step."""
        assert self._private
        parts = [piece async for piece in result.content.pieces(sum(result.answer.sizes))]
        with refusing():
            stored = await self.write(partial(self._private.keep, task, result.given[0], result.answer, parts))
        return await _stored_result(stored, result.given)

    def require_permit(self) -> Permit:
        try:
            permit = self.grant.permit()
        except AccessDenied:
            permit = None
        if not permit:
            raise Withdrawn
        return permit

    async def tell(self, reply: pb.Reply, output: str = "") -> None:
        """Sends the envoy's own words. A worker's `output` leaves only for a user who may read it."""
        await self._send(self._with_output(reply, output))

    async def tell_stalled(self, stalled: bool) -> None:
        log.warning("%s %s", self.label, "waits, as the disk is full. Free some space." if stalled else "goes on.")
        await self.tell(pb.Reply(stalled="its disk is full" if stalled else ""))

    async def tell_error(self, error: Exception, output: str = "") -> None:
        """Logs a failure of the envoy's own, and sends what the researcher may be told of it."""
        failure = pb.Failure(text=public_text(error), final=isinstance(error, Refusal) and error.final)
        cause = error.__cause__ if isinstance(error, Refusal) else error
        if cause:
            message_id = new_message_id()
            foreseen = isinstance(cause, Damaged | NotFound | OSError)
            log.error("%s failed, id %s: %s", self.label, message_id, cause, exc_info=None if foreseen else cause)
            failure.text += f" The site's log has more, under id {message_id}."
            await self._withhold(message_id, f"{type(cause).__name__}: {cause}", output)
        else:
            message_id = ""
            log.warning("%s: %s", self.label, error)
        await self._record_end("refused", failure.text)
        if not await self.was_cut_short():
            await self.tell(pb.Reply(failure=failure, withheld=message_id), output)

    async def pass_failure(self, job: Job, reply: pb.WorkerReply, output: str, hint: str = "") -> None:
        """Reports a task's failure. Its message may hold site data, so that goes only where the output does."""
        self.require_permit()
        text, message = reply.problem[:_MAX_PROBLEM_TEXT], reply.raised.message[:MAX_TEXT]
        if reply.HasField("raised"):
            text = described(job, reply.raised)
        elif self.grant.access.privacy.secure_sum and not job.private:  # these words too are the worker's
            message = text
            text = "What the task returned, or its source, cannot be used."
        told = pb.Reply(failure=pb.Failure(text=f"{text}\n{hint}".rstrip()))
        if message:
            message_id = new_message_id()
            log.warning("%s failed, id %s: %s", self.label, message_id, message)
            if self.grant.may_read_errors():
                told.failure.private = message
            else:
                told.withheld = message_id
                await self._withhold(message_id, message, output)
                told.failure.text += f"\nIts message may hold site data, so it stays at the site, {kept_as(message_id)}"
        await self._record_end("failed", told.failure.text)
        await self.tell(told, output)

    async def pass_death(self, cause: str, output: str) -> None:
        told = pb.Reply(died=cause)
        if output and not self.grant.may_read_errors():
            told.withheld = new_message_id()
            await self._withhold(told.withheld, f"The worker ended with {cause}.", output)
            told.died += f" (its output stays at the site, {kept_as(told.withheld)})"
        await self._record_end("worker died", told.died)
        await self.tell(told, output)

    def check_answer(self, job: Job, task: pb.Task, answer: pb.Answer) -> None:
        """Refuses more, or other, than the task asks for."""
        with refusing():
            check_metrics(answer.metrics)
            check_examples(task.operation, answer.examples)
            allowance.check_sizes(job, task, list(answer.sizes))
        if answer.metrics and task.operation not in ("train", "validate"):
            raise Refusal(f"It returned metrics from {task.operation}; expected none.")

    async def pass_answer(self, job: Job, task: pb.Task, result: Result, held: HeldModel, **facts: Any) -> None:
        """Checks the grant and the sizes, masks, writes the audit entry with these `facts`, and only then sends."""
        answer = result.answer
        permit = self.require_permit()
        self.check_answer(job, task, answer)  # whatever the caller has checked; a recalled answer comes straight here
        self._count_metrics(task, answer, permit)
        if job.private:
            result = await self._keep_private(task, result)
            answer = result.answer
        content = result.content.pieces(sum(answer.sizes))
        if returns_as_changes(job, task.operation):
            content = held.changes(result.content, task.held, sum(answer.sizes[1:]))
        if job.roster:
            assert self._secure
            parts = [await PiecesBlob.filled(size, result.content.pieces(size)) for size in answer.sizes]
            with refusing():
                offer = await self._secure.offer(task, result.given, answer, parts)
            answer, content = pb.Answer(sizes=[len(offer)], state=answer.state), _chunked(offer)
        await self._record_sent(task, answer, **facts)
        await self._send(self._with_output(pb.Reply(answer=answer), result.output), content)

    def _count_metrics(self, task: pb.Task, answer: pb.Answer, permit: Permit) -> None:
        """Refuses more bytes of metrics than review showed. An AUC's counts belong to the task before them."""
        if task.operation == "rank":
            self._metric_bytes += sum(answer.sizes)
        else:
            self._metric_bytes = sum(metric.ByteSize() for metric in answer.metrics)
        if permit.is_bounded and self._metric_bytes > self._most_metric_bytes:
            raise Refusal(
                f"Its metrics take more than the {self._most_metric_bytes:,} bytes that review showed. Return fewer. "
                "An AUC or a Confusion gets more room where the source names it."
            )

    async def pass_step(self, task: pb.Task, request: Buffer) -> None:
        """Answers a step of a masked sum."""
        assert self._secure
        self.require_permit()
        fewest = self.grant.access.privacy.secure_sum or FEWEST_IN_A_SUM
        with refusing():
            message = await self._secure.step(task.operation, request, fewest)
        if message is None:
            await self._send(pb.Reply(answer=pb.Answer(state=task.state, is_lost=True)))
            return
        size, content = message
        answer = pb.Answer(sizes=[size], state=task.state)
        await self._record_sent(task, answer, masked=True)
        await self._send(pb.Reply(answer=answer), content)

    async def pass_sums(self, parts: list[bytes]) -> None:
        """Sends a step of the answer to a question that has been judged and recorded."""
        await self._send(pb.Reply(answer=pb.Answer(sizes=list(map(len, parts)))), _chunked(b"".join(parts)))

    async def refuse_question(self, error: Exception) -> None:
        """Tells the director why. The text of a refusal holds no site data; that of any other error stays here."""
        if not isinstance(error, AccessDenied | InvalidArgument | NotFound | Unavailable):
            log.error("%s failed: %s", self.label, error, exc_info=not isinstance(error, LegationError | OSError))
            error = LegationError(f"{public_text(error)} The site's log has more.")
        await self._record_end("refused", str(error))
        await self.tell(pb.Reply(failure=pb.Failure(text=str(error), error=type(error).__name__)))

    async def _record_sent(self, task: pb.Task, answer: pb.Answer, **facts: Any) -> None:
        sent = {"round": task.round, "phase": task.operation, "bytes": sum(answer.sizes)}
        await self.record("sent", **sent, metrics=len(answer.metrics) + bool(answer.examples), **facts)

    async def record(self, event: str, **facts: Any) -> None:
        await self.write(lambda: self._audit.record(event, **self._about, **facts))

    async def _record_end(self, event: str, text: str) -> None:
        await self._try_to_write(lambda: self._audit.record(event, **self._about, told=text))

    async def _withhold(self, message_id: str, message: str, output: str) -> None:
        text = f"{message}\n\nBefore that, it printed:\n{output}" if output else message
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        kept = Message(message_id, now, self._experiment, self._about["experiment"], self._about["user"], text)
        await self._try_to_write(lambda: self._withheld.add(kept))

    async def _try_to_write(self, write: Callable[[], None]) -> None:
        """Only logs a write that fails, so that a failure is reported even where the disk is its cause."""
        try:
            await asyncio.to_thread(write)
        except OSError as error:
            log.error("The failure of %s could not be recorded: %s", self.label, error)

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
        if output and self.grant.may_read_errors():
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


async def _chunked(data: bytes) -> AsyncIterator[bytes]:
    for chunk in to_messages([data], CHUNK_BYTES):
        yield chunk


async def _stored_result(stored: bytes, given: Sequence[Blob]) -> Result:
    content = Inflow(_chunked(stored))
    return Result(await content.message(pb.Answer), content, given)
