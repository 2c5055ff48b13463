"""Passes the director's tasks to a worker, keeps what stays at the site, and hands the rest to the gate."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from legation_envoy.experiments.draws import Draws
from legation_envoy.experiments.feed import Feed
from legation_envoy.experiments.held import HeldModel
from legation_envoy.experiments.holdings import Holdings
from legation_envoy.experiments.orders import CallParams, check_task
from legation_envoy.experiments.states import States
from legation_envoy.experiments.worker import Worker
from legation_envoy.policy.failures import Refusal
from legation_envoy.policy.gate import Gate, Result
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer
from legation_shared.errors import Damaged
from legation_shared.experiments.blobs import PiecesBlob, offload
from legation_shared.experiments.changes import receive_controls, travels_as_changes
from legation_shared.experiments.job import Job
from legation_shared.experiments.secure.rules import STEPS
from legation_shared.wire.flow import Inflow
from legation_shared.wire.framing import MAX_FRAME_BYTES, framed

MAX_SAVED = 10_000  # names, for each experiment
_NEWS_SECONDS = 0.5
_SANDBOX_ERRORS = "Memory|OSError|IOError|Permission|FileNotFound|Connect|URLError|gaierror"
_SANDBOX_HINT = (
    "It ran in the site's sandbox, which caps memory and processes, and shows no network or file unless the site "
    "allows it. Deliver what it needs with files=, and try it first with legation.simulate(..., sandbox=True)."
)


class _Died(Exception):
    pass


class Supervisor:
    def __init__(
        self,
        experiment: str,
        job: Job,
        gate: Gate,
        worker: Worker,
        feed: Feed,
        inflow: Inflow,
        holdings: Holdings,
        held: HeldModel,
    ) -> None:
        self._id, self._job, self._gate, self._worker, self._inflow = experiment, job, gate, worker, inflow
        self._feed, self._held = feed, held
        self._is_guarded = bool(job.roster or job.private)  # its answers are masked or noised
        self._validated: list[PiecesBlob] = []
        self._holdings = holdings
        self._states = States(holdings.states_folder(experiment))
        self._task: pb.Task | None = None  # while the worker is at it

    async def run(self, fingerprints: str, draws: Draws) -> None:
        """Returns once the director has been told that the worker has failed or died."""
        gate, worker = self._gate, self._worker
        try:
            reply = await self._reply()
            if reply.ready:
                gate.require_permit()
                held = await offload(self._held.size, self._held.digests)
                await gate.tell(pb.Reply(ready=fingerprints, held=held), worker.take_output())
                reply = await self._run_tasks(draws)
            await gate.pass_failure(self._job, reply, worker.take_output(), self._hint(reply.raised.type))
        except _Died:
            await gate.pass_death(await worker.exit_cause(), worker.take_output())
        except Refusal as refusal:
            await gate.tell_error(refusal, worker.take_output())

    async def report_progress(self) -> None:
        """Tells the director how many samples a task has read. A secure or private job's counts stay here."""
        told = None
        while True:
            await asyncio.sleep(_NEWS_SECONDS)
            if self._task and not self._is_guarded and (count := self._feed.samples_read.total()):
                news = f"{self._task.operation}, {count:,} samples read"
                if (self._task.round, news) != told:
                    told = self._task.round, news
                    await self._gate.tell(pb.Reply(progress=news))

    async def _run_tasks(self, draws: Draws) -> pb.WorkerReply:
        """Returns the first reply that is no answer."""
        while True:
            task = await self._inflow.message(pb.Task)
            check_task(task, self._job, self._gate)
            if task.operation in STEPS:
                await self._gate.pass_step(task, await self._inflow.read(sum(task.sizes)))
            elif failure := await self._run_task(task, draws):
                return failure

    async def _run_task(self, task: pb.Task, draws: Draws) -> pb.WorkerReply | None:
        """Returns the worker's reply if that is no answer."""
        state = await self._state_of(task)
        given = await self._parts_of(task) if self._is_guarded else []
        if repeated := await self._gate.recall(task, given):
            await self._gate.pass_answer(self._job, task, repeated, self._held, repeated=True)
            return None
        self._task = task
        self._feed.samples_read.clear()
        facts = await self._hand_over(task, given, state, draws)
        reply = await self._reply()
        self._task = None
        if not reply.HasField("answer"):
            return reply
        # The gate checks again as it sends. Checking now keeps a refused answer from changing the state on disk.
        self._gate.check_answer(self._job, task, reply.answer)
        reply.answer.state = await self._keep(task, state, reply)
        result = Result(reply.answer, self._worker.inflow, given, self._worker.take_output())
        await self._gate.pass_answer(
            self._job, task, result, self._held, **facts, samples_read=dict(self._feed.samples_read)
        )
        return None

    async def _parts_of(self, task: pb.Task) -> list[PiecesBlob]:
        """Reads a guarded task's parts, to which its answer is bound. The envoy then keeps the validated weights."""
        parts = self._validated[:1] if task.reuse else []
        if task.reuse and not parts:
            raise Refusal("The director asks for weights to be used again that it has not sent.", final=True)
        for at in range(len(parts), len(task.sizes)):
            parts.append(await PiecesBlob.filled(task.sizes[at], self._pieces(task, at)))
        if task.operation != "rank":
            self._validated = parts if task.operation == "validate" else []
        task.reuse = False
        return parts

    def _pieces(self, task: pb.Task, at: int) -> AsyncIterator[Buffer]:
        """One of a task's parts, as it comes."""
        if not travels_as_changes(self._job, task.operation):
            return self._inflow.pieces(task.sizes[at])
        if at == 0:
            return self._held.receive(self._inflow, self._gate.write)
        return receive_controls(self._job, self._inflow, task.sizes[at])

    def _hint(self, exception: str) -> str:
        """What the site's rules may have to do with an exception of that type."""
        if self._feed.has_refused:
            return "It asked for a dataset that review did not show. Declare each further one, as in datasets=['test']."
        if self._worker.is_sandboxed and re.search(_SANDBOX_ERRORS, exception):
            return _SANDBOX_HINT
        return ""

    async def _reply(self) -> pb.WorkerReply:
        while True:
            try:
                reply = await self._worker.inflow.message(pb.WorkerReply)
            except ConnectionError:
                raise _Died from None
            if not reply.HasField("stalled"):
                return reply
            await self._gate.tell_stalled(reply.stalled)

    async def _state_of(self, task: pb.Task) -> bytes:
        try:
            return await asyncio.to_thread(self._states.load, task.state) if task.state else b""
        except FileNotFoundError as error:
            hint = "Did its operator remove it, or was the site's home replaced, or a backup restored?"
            raise Refusal(f"The file {task.state} that held its site.state is gone. {hint}") from error
        except Damaged as error:
            raise Refusal(f"The file {task.state} that holds its site.state is damaged.") from error

    async def _hand_over(self, task: pb.Task, given: list[PiecesBlob], state: bytes, draws: Draws) -> dict[str, Any]:
        """Sends a task to the worker, and returns what the audit log is to say of it.

        The worker begins only once it has the draws, so a call's params are verified before they are used.
        """
        params = CallParams(task) if task.operation == "call" else None
        unsent: list[Buffer] = [framed(pb.WorkerTask(task=task, state_size=len(state))), state]
        unsent += [piece for part in given for piece in part.pieces]
        first = 1 if task.reuse else len(given)
        left = sum(task.sizes[first:])
        for at in range(first, len(task.sizes)):
            async for piece in self._pieces(task, at):
                if params:
                    params.add(piece)
                unsent.append(piece)
                left -= len(piece)
                if left:
                    await self._worker.offer(unsent)
                    unsent = []
        params_digest = params.verify(self._id, self._gate) if params else b""
        secret = draws.secret(task, state, params_digest)
        await self._worker.offer([*unsent, framed(pb.WorkerDraws(secret=secret))])
        return {"params": params.summary()} if params else {}

    async def _keep(self, task: pb.Task, before: bytes, reply: pb.WorkerReply) -> str:
        """Stores the state and the saved weights that follow a reply, and returns the state's key."""
        self._check_room(reply)
        state = await self._read(reply.state_size)
        for saved in reply.saved:
            content = await self._read(saved.size)
            await self._gate.write(partial(self._holdings.save, self._id, saved.name, task.round, content))
        if state == before:
            return task.state
        if not state:
            return ""
        return await self._gate.write(partial(self._states.save, state, list(task.keep)))

    def _check_room(self, reply: pb.WorkerReply) -> None:
        saved = self._holdings.saved_sizes(self._id) if reply.saved else {}
        saved |= {entry.name: entry.size for entry in reply.saved}
        if max(len(saved), len(reply.saved)) > MAX_SAVED:
            raise Refusal(f"site.save has been given over {MAX_SAVED} names. Use a name again.")
        if reply.state_size + sum(saved.values()) > self._worker.most_kept:
            raise Refusal(
                "site.state and site.save together take more than the site's sandbox.memory_gb. Keep less. "
                'SCAFFOLD and compress="int8" each keep about a model\'s size there too.'
            )

    async def _read(self, size: int) -> bytes:
        if size > MAX_FRAME_BYTES:
            raise Refusal(f"site.state or site.save has {size:,} bytes; the limit is {MAX_FRAME_BYTES:,}. Keep less.")
        try:
            return await self._worker.inflow.read(size)
        except ConnectionError:
            raise _Died from None
