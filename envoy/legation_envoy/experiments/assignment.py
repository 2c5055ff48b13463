"""A site's part in one experiment, over one `Work` call: the decision first, then a worker and its tasks."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from legation_envoy.access import AccessPolicy
from legation_envoy.catalogue import Catalogue
from legation_envoy.experiments.approvals import Approvals, Decision
from legation_envoy.experiments.states import States
from legation_envoy.experiments.worker import Worker
from legation_envoy.gathering import Gatherer
from legation_shared.audit import Audit
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import LegationError, NotFound, choices
from legation_shared.experiments.messages import MAX_JOB_BYTES, Reply, Task
from legation_shared.experiments.parsing import parse, parse_job
from legation_shared.waiting import first_of
from legation_shared.wire.flow import Inflow, outflow, socket_send
from legation_shared.wire.framing import MAX_VALUE_BYTES

log = logging.getLogger("legation")

_DECISION_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Premises:
    """What all assignments at a site share."""

    folder: Path
    policy: AccessPolicy
    catalogue: Catalogue
    gatherer: Gatherer
    account: dict[str, Any]
    devices: Counter[str]
    """How many workers use each."""


class Assignment:
    def __init__(self, experiment: str, call: Any, premises: Premises) -> None:
        self._id, self._call, self._premises = experiment, call, premises
        self._inflow, self._audit = Inflow(aiter(call)), Audit(premises.folder)
        self._approvals, self._states = Approvals(premises.folder), States(premises.folder / "states" / experiment)
        self._worker: Worker | None = None

    async def run(self) -> None:
        """Returns when the director ends the call, or the operator withdraws the approval."""
        await self._send(self._id)
        self._job = parse_job(await self._inflow.value(MAX_JOB_BYTES))
        self._digests = self._job.digest(), self._job.digest(any_params=True)
        self._label = f'Experiment "{self._job.name}" of user "{self._job.user}"'
        await first_of(self._take_part(), self._call.code())

    async def _send(self, value: Any, pieces: AsyncIterator[Buffer] | None = None) -> None:
        async for message in outflow(value, pieces):
            await self._call.write(message)

    def _decision(self) -> Decision | None:
        trusted = self._premises.policy.may_run(self._job.user)
        return self._approvals.decision(*self._digests) or ({"approved": True, "by": "access.run"} if trusted else None)

    async def _take_part(self) -> None:
        try:
            if self._premises.catalogue.complete:  # then asking runs nothing, and spares the operator a review
                await self._fingerprints()
            decision = await self._await_approval()
            data = await self._fingerprints()
            self._record("started", approved_by=decision["by"])
            if not await first_of(self._work(data), self._until_withdrawn()):
                return
        except ConnectionError:
            return
        except (LegationError, OSError) as error:
            log.warning("%s: %s", self._label, error)
            await self._reply(Reply("failed", text=str(getattr(error, "strerror", None) or error)))
        await asyncio.Future()  # the director ends the call once it has read the last reply

    async def _await_approval(self) -> Decision:
        if not self._premises.policy.may_run(self._job.user):
            await asyncio.to_thread(self._approvals.show, self._id, self._job)
        if not (decision := self._decision()):
            log.info("%s waits for you: legation envoy review -n %s", self._label, self._premises.catalogue.site)
            await self._send(vars(Reply("awaiting", text=self._digests[0])))
            while not (decision := self._decision()):
                await asyncio.sleep(_DECISION_POLL_SECONDS)
        if not decision["approved"]:
            raise LegationError(
                f"The site's operator rejected the experiment. Reason: {decision['reason'] or 'none given'}"
            )
        return decision

    def _approved(self) -> bool:
        return bool((decision := self._decision()) and decision["approved"])

    async def _until_withdrawn(self) -> bool:
        while self._approved():
            await asyncio.sleep(_DECISION_POLL_SECONDS)
        return False

    async def _fingerprints(self) -> str:
        """Of the datasets that the job names. Raises if one is missing."""
        catalogue, found = self._premises.catalogue, ""
        for phase, name in self._job.datasets.items():
            try:
                if phase != "run":
                    found += (await catalogue.find(name)).fingerprint
            except NotFound as error:  # its text may quote the descriptor's exception
                log.warning("%s", error)
                raise NotFound(
                    f'There is no dataset "{name}" to {phase} on; set {phase}_on. {choices(name, catalogue.surveys)}'
                ) from None
        return found

    async def _work(self, fingerprints: str) -> bool:
        """Whether it ended by telling the director why."""
        premises = self._premises
        device = min(premises.devices, key=premises.devices.__getitem__)
        premises.devices[device] += 1
        try:
            with closing(Worker(self._label, premises.account)) as self._worker:
                serving = self._worker.serve_data(premises.catalogue, premises.gatherer)
                return bool(await first_of(self._relay(self._worker, device, fingerprints), serving))
        finally:
            self._worker = None
            premises.devices[device] -= 1

    async def _relay(self, worker: Worker, device: str, fingerprints: str) -> bool:
        await _offer(worker, encode((vars(self._job), self._premises.catalogue.site, device)))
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
            if reply.kind == "ready":
                reply = replace(reply, text=fingerprints)
            if task and reply.kind == "done":
                key = task.state if new_state == state else new_state and await self._keep(new_state, task)
                reply = replace(reply, state=key or "")
                self._record("sent", round=task.round, phase=task.phase, bytes=reply.size, metrics=len(reply.metrics))
            await self._reply(reply, worker.inflow.pieces(reply.size))
            if reply.kind not in ("ready", "done"):
                return True
            task = parse(Task, await self._inflow.value())
            await self._hand_over(worker, task, state := await self._state_of(task))

    async def _keep(self, state: bytes, task: Task) -> str:
        return await asyncio.to_thread(self._states.save, state, task.keep)

    async def _state_of(self, task: Task) -> bytes:
        try:
            return await asyncio.to_thread(self._states.load, task.state) if task.state else b""
        except (LegationError, OSError):
            async for _ in self._weights(task):  # the director reads no reply until it has sent them
                pass
            raise

    def _weights(self, task: Task) -> AsyncIterator[Buffer]:
        return self._inflow.pieces(0 if task.reuse else task.size)

    async def _hand_over(self, worker: Worker, task: Task, state: bytes) -> None:
        head = encode((vars(task), state))
        async for piece in self._weights(task):
            await _offer(worker, [*head, piece])
            head = []
        await _offer(worker, head)

    async def _reply(self, reply: Reply, pieces: AsyncIterator[Buffer] | None = None) -> None:
        """Text that may hold site data leaves only for a user who may stream the data anyway."""
        output = self._worker.take_output() if self._worker else ""
        if reply.private:
            log_id = secrets.token_hex(4)
            log.warning("%s failed, id %s: %s", self._label, log_id, reply.private)
        if self._premises.policy.may_stream(self._job.user):
            reply = replace(reply, output=output)
        elif reply.private:
            text = f"{reply.text}\nIts message may hold site data, so it stays in the site's log, under id {log_id}."
            reply = replace(reply, text=text, private="")
        await self._send(vars(reply), pieces)

    def _record(self, event: str, **facts: Any) -> None:
        self._audit.record(event, user=self._job.user, experiment=self._job.name, digest=self._digests[0], **facts)


async def _offer(worker: Worker, buffers: list[Buffer]) -> None:
    """A worker that has died is noticed when its reply is due."""
    with suppress(OSError):
        await socket_send(worker.socket, buffers)
