"""A site's part in one experiment, over one `Work` call: the decision first, then a worker and its tasks."""

import asyncio
import hashlib
import hmac
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import grpc

from legation_envoy.experiments.states import States
from legation_envoy.experiments.worker import Worker
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.policy.access import AccessPolicy
from legation_envoy.policy.approvals import Approvals, Decision, Subject
from legation_envoy.serving.gathering import Gatherer
from legation_shared.audit import Audit
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import Damaged, InvalidArgument, NotFound
from legation_shared.experiments.job import MAX_JOB_BYTES, MAX_TEXT, Job, Reply, Task
from legation_shared.experiments.parsing import parse, parse_job
from legation_shared.experiments.proposals import MAX_PROPOSAL_BYTES, Proposal
from legation_shared.files import is_disk_full
from legation_shared.scratch import Scratch
from legation_shared.waiting import first_of
from legation_shared.wire.flow import Inflow, outflow, socket_send
from legation_shared.wire.framing import MAX_VALUE_BYTES

log = logging.getLogger("legation")

T = TypeVar("T")
_POLL_SECONDS = 0.25
_DISK_FULL = "its disk is full"


@dataclass(frozen=True)
class SiteResources:
    """What all assignments at a site share."""

    folder: Path
    key: bytes
    policy: AccessPolicy
    catalogue: Catalogue
    gatherer: Gatherer
    account: dict[str, Any]
    devices: Counter[str]
    """How many workers use each."""


class _Refusal(Exception):
    """Its text holds no site data and no path. That of any other exception stays in the site's log."""


class Assignment:
    def __init__(self, experiment: str, call: Any, resources: SiteResources) -> None:
        self._id, self._call, self._resources = experiment, call, resources
        self._inflow, self._audit = Inflow(aiter(call)), Audit(resources.folder)
        self._approvals, self._states = Approvals(resources.folder), States(resources.folder / "states" / experiment)
        self._label = f"Experiment {experiment}"
        self._worker: Worker | None = None
        self._sending = False

    async def run(self) -> None:
        """Returns when the director ends the call, or the operator withdraws the approval."""
        await self._send(self._id)
        await first_of(self._take_part(), self._call.code())

    async def _send(self, value: Any, pieces: AsyncIterator[Buffer] | None = None) -> None:
        self._sending = True
        async for message in outflow(value, pieces):
            await self._call.write(message)
        self._sending = False

    async def _take_part(self) -> None:
        try:
            job, decision = await self._approved_job()
            fingerprints = await self._fingerprints(job)
            await self._record("started", approved_by=decision["by"])
            told_why = await first_of(self._work(job, fingerprints), self._until_withdrawn())
            if not told_why:
                return
        except (ConnectionError, asyncio.InvalidStateError, grpc.RpcError):
            raise
        except Exception as error:
            text = self._public_text(error)
            if self._sending:  # a reply now would be taken for the rest of the last one
                return
            await self._send(vars(Reply("failed", text=text)))
        await self._inflow.discard()  # the director may be sending, and ends the call once it has read the reply

    def _public_text(self, error: Exception) -> str:
        """Logs a failure, and returns what the researcher may be told of it."""
        log_id = secrets.token_hex(4)
        cause = error.__cause__ if isinstance(error, _Refusal) else error
        if cause is None:
            log.warning("%s: %s", self._label, error)
            return str(error)
        foreseen = isinstance(cause, Damaged | NotFound | OSError)
        log.error("%s failed, id %s: %s", self._label, log_id, cause, exc_info=None if foreseen else cause)
        if isinstance(error, _Refusal):
            text = str(error)
        elif isinstance(error, Damaged):
            text = "A file in the site's home is damaged."
        else:
            text = f"The envoy met an unexpected {type(error).__name__}."
        return f"{text} The site's log has more, under id {log_id}."

    async def _approved_job(self) -> tuple[Job, Decision]:
        """Waits for the decision. Until then, only digests are kept in memory."""
        reviewed = await self._take_proposal()
        if not (decision := self._decision()):
            log.info("%s waits for you: legation envoy review -n %s", self._label, self._resources.catalogue.site)
            await self._send(vars(Reply("awaiting", text=self._subject.digest)))
            while not (decision := self._decision()):
                await asyncio.sleep(_POLL_SECONDS)
        if not decision["approved"]:
            raise _Refusal(f"The site's operator rejected the experiment. Reason: {decision['reason'] or 'none given'}")
        await self._send(vars(Reply("approved")))
        job = parse_job(await self._inflow.value(MAX_JOB_BYTES))
        proposal = await asyncio.to_thread(Proposal.of, job, self._subject.revocations)
        if _digest(proposal.fields()) != reviewed:
            raise _Refusal("The job that came is not the one that was proposed.")
        return job, decision

    async def _take_proposal(self) -> bytes:
        """Puts the proposal up for review, and returns a digest of all of it."""
        proposal = Proposal.parse(await self._inflow.value(MAX_PROPOSAL_BYTES))
        self._subject = Subject.of(proposal)
        self._label = f'Experiment "{proposal.job.name}" of user "{proposal.job.user}"'
        if self._resources.catalogue.complete:  # then asking runs nothing, and spares the operator a review
            await self._fingerprints(proposal.job)
        if not self._resources.policy.may_run(proposal.job.user):
            await self._write(lambda: self._approvals.requests.add(self._id, proposal))
        return _digest(proposal.fields())

    def _decision(self) -> Decision | None:
        trusted = self._resources.policy.may_run(self._subject.user)
        return self._approvals.decision(self._subject) or ({"approved": True, "by": "access.run"} if trusted else None)

    def _approved(self) -> bool:
        return bool((decision := self._decision()) and decision["approved"])

    async def _until_withdrawn(self) -> bool:
        while self._approved():
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _fingerprints(self, job: Job) -> str:
        """Returns those of the datasets that the job names, and refuses it if one is missing."""
        catalogue, found = self._resources.catalogue, []
        for phase, name in job.datasets.items():
            if phase == "run":
                continue
            try:
                survey = await catalogue.find(name, publish=True)
            except (NotFound, InvalidArgument) as error:
                text = f'There is no dataset "{name}" to {phase} on; set {phase}_on. {catalogue.known(name)}'
                raise _Refusal(text) from (None if catalogue.complete else error)
            found.append(survey.fingerprint)
        return " ".join(found)

    async def _write(self, write: Callable[[], T]) -> T:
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
                await self._tell_stalled(stalled := True)
            await asyncio.sleep(_POLL_SECONDS)
        if stalled:
            await self._tell_stalled(False)
        return result

    async def _tell_stalled(self, stalled: bool) -> None:
        log.warning("%s %s", self._label, "waits, as the disk is full. Free some space." if stalled else "goes on.")
        await self._send(vars(Reply("stalled", text=_DISK_FULL if stalled else "")))

    async def _work(self, job: Job, fingerprints: str) -> bool:
        """Starts a worker and relays its tasks. Returns whether the director has been told why that ended."""
        resources = self._resources
        scratch = await self._write(lambda: Scratch(for_sockets=True))
        device = min(resources.devices, key=resources.devices.__getitem__)
        resources.devices[device] += 1
        try:
            with closing(Worker(self._label, scratch, resources.account)) as self._worker:
                await _offer(self._worker, encode((vars(job), resources.catalogue.site, device)))
                serving = self._worker.serve_data(resources.catalogue, resources.gatherer)
                return bool(await first_of(self._relay(self._worker, job, fingerprints), serving))
        finally:
            self._worker = None
            resources.devices[device] -= 1

    async def _relay(self, worker: Worker, job: Job, fingerprints: str) -> bool:
        # Anything that the user chose gives other draws, so that noise cannot be cancelled between two runs.
        # So does other data, or two runs would show what a new record adds.
        data = fingerprints or self._resources.catalogue.fingerprints().get("train", "")
        choices = _digest((vars(job) | {"name": "", "params": self._subject.whole_digest}, data))
        secret = hmac.digest(self._resources.key, b"draws " + choices, "sha256")
        task, state = None, b""
        while True:
            try:
                fields, new_state = await worker.inflow.value(MAX_VALUE_BYTES)
            except ConnectionError:
                await self._reply(Reply("died", text=await worker.exit_cause()))
                return True
            if not self._approved():
                return False
            reply = parse(Reply, fields)
            if reply.kind == "stalled":
                await self._tell_stalled(bool(reply.text))
                continue
            if reply.kind == "ready":
                reply = replace(reply, text=fingerprints)
            if task and reply.kind == "done":
                reply = replace(reply, state=task.state if new_state == state else await self._keep(new_state, task))
                await self._record(
                    "sent", round=task.round, phase=task.phase, bytes=reply.size, metrics=len(reply.metrics)
                )
            await self._reply(reply, worker.inflow.pieces(reply.size))
            if reply.kind not in ("ready", "done"):
                return True
            task = parse(Task, await self._inflow.value())
            state = await self._state_of(task)
            draws = hmac.digest(
                secret, f"{self._resources.catalogue.site} {task.round} {task.phase}".encode(), "sha256"
            )
            await self._hand_over(worker, task, encode((vars(task), state, draws)))

    async def _keep(self, state: bytes, task: Task) -> str:
        return await self._write(lambda: self._states.save(state, task.keep)) if state else ""

    async def _state_of(self, task: Task) -> bytes:
        try:
            return await asyncio.to_thread(self._states.load, task.state) if task.state else b""
        except FileNotFoundError as error:
            hint = "Was the site's home replaced, or a backup restored?"
            raise _Refusal(f"The file {task.state} that held its site.state is gone. {hint}") from error
        except Damaged as error:
            raise _Refusal(f"The file {task.state} that holds its site.state is damaged.") from error

    async def _hand_over(self, worker: Worker, task: Task, head: list[Buffer]) -> None:
        async for piece in self._inflow.pieces(0 if task.reuse else task.size):
            await _offer(worker, [*head, piece])
            head = []
        await _offer(worker, head)

    async def _reply(self, reply: Reply, pieces: AsyncIterator[Buffer] | None = None) -> None:
        """Text that may hold site data leaves only for a user who may stream the data anyway."""
        output = self._worker.take_output() if self._worker else ""
        if reply.private:
            log_id = secrets.token_hex(4)
            log.warning("%s failed, id %s: %s", self._label, log_id, reply.private[:MAX_TEXT])
        if self._resources.policy.may_stream(self._subject.user):
            reply = replace(reply, output=output)
        elif reply.private:
            text = f"{reply.text}\nIts message may hold site data, so it stays in the site's log, under id {log_id}."
            reply = replace(reply, text=text, private="")
        await self._send(vars(reply), pieces)

    async def _record(self, event: str, **facts: Any) -> None:
        about = {"user": self._subject.user, "experiment": self._subject.experiment, "digest": self._subject.digest}
        await self._write(lambda: self._audit.record(event, **about, **facts))


def _digest(value: Any) -> bytes:
    digest = hashlib.sha256()
    for buffer in encode(value):
        digest.update(buffer)
    return digest.digest()


async def _offer(worker: Worker, buffers: list[Buffer]) -> None:
    """A worker that has died is noticed when its reply is due."""
    with suppress(OSError):
        await socket_send(worker.socket, buffers)
