"""A site's part in one experiment, over one `Work` call: the decision first, then its files and a worker."""

import asyncio
import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import grpc

from legation_envoy.experiments.draws import Draws
from legation_envoy.experiments.feed import Feed
from legation_envoy.experiments.holdings import Holdings
from legation_envoy.experiments.resources import SiteResources
from legation_envoy.experiments.supervisor import Supervisor
from legation_envoy.experiments.worker import Worker
from legation_envoy.policy.approvals import Subject
from legation_envoy.policy.gate import POLL_SECONDS, Gate, Refusal, Withdrawn
from legation_envoy.policy.requests import Requests
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import InvalidArgument, NotFound, SourceError
from legation_shared.experiments.imports import require_packages
from legation_shared.experiments.job import MAX_JOB_BYTES, MAX_PARAMS_BYTES, Job, check_size
from legation_shared.experiments.proposals import MAX_REVIEWED_PARAMS, Proposal
from legation_shared.scratch import Scratch
from legation_shared.waiting import first_of
from legation_shared.wire.flow import Inflow

log = logging.getLogger("legation")

_MAX_PROPOSAL_BYTES = 32 << 20  # without its params
_NO_SANDBOX = (
    "The site runs no task, as its sandbox cannot start. Its operator must install bubblewrap or allow it to run; "
    "`legation doctor` there says how. Then call exp.resume()."
)


class Assignment:
    def __init__(self, experiment: str, call: Any, channel: Any, resources: SiteResources) -> None:
        self._id, self._call, self._channel, self._resources = experiment, call, channel, resources
        self._inflow, self._gate = Inflow(aiter(call)), Gate(experiment, call, resources.folder)
        self._holdings = Holdings(resources.folder)
        self._operations: list[str] = []

    async def run(self) -> None:
        """Returns when the director ends the call, or the operator withdraws the approval."""
        await self._gate.open()
        await first_of(self._take_part(), self._call.code())

    async def _take_part(self) -> None:
        try:
            job, approver = await self._approved_job()
            fingerprints = await self._fingerprints(job)
            await self._gate.record("started", approved_by=approver)
            await self._gate.write(lambda: self._holdings.begin(self._id, job))
            with self._resources.deliveries.using(job.attachments):
                await first_of(self._work(job, fingerprints), self._watch_approval())
        except Withdrawn:
            return
        except (ConnectionError, asyncio.InvalidStateError, grpc.RpcError, grpc.aio.UsageError):
            raise
        except Exception as error:
            await self._gate.tell_error(error)
        if not await self._gate.was_cut_short():
            await self._inflow.discard()  # the director may be sending, and ends the call once it has read the reply

    async def _approved_job(self) -> tuple[Job, str]:
        """Waits for the decision, and returns the job and who approved it. Until then, only digests are in memory."""
        gate = self._gate
        reviewed = await self._take_proposal()
        if not (decision := gate.decision()):
            log.info("%s waits for you: legation envoy review -n %s", gate.label, self._resources.collections.site)
            await gate.tell(pb.Reply(awaiting=gate.subject.digest))
            while not (decision := gate.decision()):
                await asyncio.sleep(POLL_SECONDS)
        if not decision["approved"]:
            reason = decision["reason"] or "none given"
            raise Refusal(f"The site's operator rejected the experiment. Reason: {reason}", final=True)
        await gate.tell(pb.Reply(approved=True))
        message = await self._inflow.message(pb.Job, MAX_JOB_BYTES)
        params = await self._inflow.read(check_size("params", message.params_size, MAX_PARAMS_BYTES))
        job = Job.from_message(message, params)
        proposal = await asyncio.to_thread(Proposal.of, job, gate.subject.revocations, self._operations)
        if proposal.checksum() != reviewed:
            raise Refusal("The job that came is not the one that was proposed.", final=True)
        return job, decision["by"]

    async def _take_proposal(self) -> str:
        """Puts the proposal up for review, unless it could not run here. Returns a digest of all of it."""
        try:
            message = await self._inflow.message(pb.Proposal, _MAX_PROPOSAL_BYTES)
            params = await self._inflow.read(check_size("params", message.job.params_size, MAX_REVIEWED_PARAMS))
            proposal = Proposal.from_message(message, params)
            self._collection = self._resources.collections.named(proposal.job.collection)
            self._gate.learn(Subject.of(proposal), self._collection.access)
            await asyncio.to_thread(require_packages, proposal.job.packages)
        except (InvalidArgument, NotFound, SourceError) as error:
            raise Refusal(str(error), final=True) from None
        self._operations = proposal.operations
        confinement = self._resources.confinement
        if confinement.sandboxes[self._collection.name] and await confinement.problem():
            raise Refusal(_NO_SANDBOX, final=True)
        while not self._collection.is_loaded:  # the director knows why from the site's report
            await self._resources.collections.changes.next()
        if self._collection.catalogue.complete:  # then asking runs nothing, and spares the operator a review
            await self._fingerprints(proposal.job)
        if not self._collection.access.may_run(proposal.job.user):
            await self._gate.write(lambda: Requests(self._resources.folder).add(self._id, proposal))
        return proposal.checksum()

    async def _watch_approval(self) -> None:
        while True:
            self._gate.require_approval()
            await asyncio.sleep(POLL_SECONDS)

    async def _fingerprints(self, job: Job) -> str:
        """Returns those of the datasets that the job needs, and refuses it if one is missing."""
        catalogue, found = self._collection.catalogue, []
        for operation, name in job.required_datasets(self._operations).items():
            try:
                survey = await catalogue.find(name, publish=True)
            except (NotFound, InvalidArgument) as error:
                text = f'There is no dataset "{name}" to {operation} on; set {operation}_on. {catalogue.known(name)}'
                raise Refusal(text, final=True) from (None if catalogue.complete else error)
            found.append(survey.fingerprint)
        return " ".join(found)

    async def _work(self, job: Job, fingerprints: str) -> None:
        """Starts a worker and has it run the tasks. Returns once the director has been told why that ended."""
        resources, collection, gate = self._resources, self._collection, self._gate
        with ExitStack() as stack:
            folder = stack.enter_context(closing(await gate.write(lambda: Scratch(for_sockets=True)))).path
            if job.attachments:
                await self._deliver(job, stack.enter_context(resources.deliveries.folder_for_placing()), folder)
            draws = await asyncio.to_thread(self._draws, job, fingerprints)
            confined = await resources.confined(collection.name)
            device = stack.enter_context(resources.device_among(collection.config.cuda_devices))
            variables = collection.config.sandbox.env if collection.config.sandbox else {}
            worker = stack.enter_context(closing(Worker(gate.label, folder, variables, confined)))
            start = pb.WorkerStart(job=job.to_message(), site=resources.collections.site, device=device)
            await worker.start(start, job.params)
            feed = Feed(collection)
            supervisor = Supervisor(self._id, job, gate, worker, feed, self._inflow, self._holdings)
            await first_of(
                supervisor.run(fingerprints, draws),
                supervisor.report_progress(),
                feed.serve(worker.listener),
                worker.watch_caps(),
            )

    async def _deliver(self, job: Job, placed: Path, folder: Path) -> None:
        deliveries = self._resources.deliveries
        await deliveries.fetch(self._id, job.attachments, self._channel, self._gate)
        await self._gate.write(lambda: deliveries.place(job.attachments, placed))
        await self._gate.write(lambda: (folder / "files").symlink_to(placed))
        await self._gate.tell(pb.Reply(progress=""))

    def _draws(self, job: Job, fingerprints: str) -> Draws:
        catalogue = self._collection.catalogue
        data = fingerprints or catalogue.fingerprints().get("train", "")
        return Draws(self._resources.key, catalogue.site, job, self._gate.subject.whole_digest, data)
