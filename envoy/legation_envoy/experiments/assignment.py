"""A site's part in one experiment, over one `Work` call: the decision first, then its files and a worker."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from legation_envoy.experiments.draws import Draws
from legation_envoy.experiments.feed import Feed
from legation_envoy.experiments.held import HeldModel
from legation_envoy.experiments.holdings import Holdings
from legation_envoy.experiments.resources import SiteResources
from legation_envoy.experiments.supervisor import Supervisor
from legation_envoy.experiments.worker import Worker
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.failures import Refusal
from legation_envoy.policy.gate import POLL_SECONDS, Gate, Withdrawn
from legation_envoy.policy.grant import Grant, Permit
from legation_envoy.policy.private_exit import PrivateExit
from legation_envoy.policy.requests import Requests
from legation_envoy.policy.secure_exit import SecureExit
from legation_envoy.policy.subjects import Subject, check_signed
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.errors import AccessDenied, InvalidArgument, NotFound, SourceError
from legation_shared.experiments.imports import require_packages
from legation_shared.experiments.job import MAX_JOB_BYTES, MAX_PARAMS_BYTES, Job, check_size
from legation_shared.experiments.private import parse_private
from legation_shared.experiments.proposals import MAX_REVIEWED_PARAMS, Proposal, params_summary
from legation_shared.scratch import Scratch
from legation_shared.waiting import first_of
from legation_shared.wire.flow import Inflow

log = logging.getLogger("legation")

_MAX_PROPOSAL_BYTES = 32 << 20  # without its params
_PRIVATE_PACKAGES = ("opacus", "torch")
_QUEUED_SECONDS = 2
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
        self._sites: list[str] = []
        self._allowed_by = ""

    async def run(self) -> None:
        """Returns when the director ends the call, or the operator withdraws the approval."""
        await self._gate.open()
        await first_of(self._take_part(), self._call.code())

    async def _take_part(self) -> None:
        try:
            job, permit = await self._approved_job()
            await first_of(self._work_in_turn(job, permit), self._watch_approval())
        except Withdrawn:
            await self._gate.record("stopped", cause="its approval or its key no longer holds")
            return
        except (ConnectionError, asyncio.InvalidStateError, grpc.RpcError, grpc.aio.UsageError):
            raise
        except Exception as error:
            await self._gate.tell_error(error)
        if not await self._gate.was_cut_short():
            await self._inflow.discard()  # the director may be sending, and ends the call once it has read the reply

    async def _work_in_turn(self, job: Job, permit: Permit) -> None:
        must_wait = self._collection.places.locked()
        if must_wait:
            await self._gate.tell(pb.Reply(progress="queued, by the site's max_experiments"))
        async with self._collection.places:
            if must_wait:
                await self._gate.tell(pb.Reply(progress=""))
            fingerprints = await self._fingerprints(job)
            await self._record_start(job, permit)
            await self._gate.write(lambda: self._holdings.begin(self._id, job))
            about = partial(self._about, job, datetime.now(UTC))
            with self._resources.deliveries.using(job.attachments), self._resources.working(about):
                await self._work(job, fingerprints)

    def _about(self, job: Job, since: datetime) -> dict[str, Any]:
        """What the operator is shown of it while it works."""
        return {
            "name": job.name,
            "user": job.user,
            "purpose": job.purpose,
            "collection": job.collection,
            "digest": self._gate.grant.subject.digest,
            "allowed_by": self._allowed_by,
            "since": since.isoformat(),
        }

    async def _approved_job(self) -> tuple[Job, Permit]:
        """Waits for the decision. Until then, only digests are in memory."""
        try:
            reviewed = await self._take_proposal()
            await self._until_permitted()
        except AccessDenied as error:
            self._tell_of_new_keys()
            raise Refusal(str(error), final=True) from None
        await self._gate.tell(pb.Reply(approved=True))
        message = await first_of(self._inflow.message(pb.Job, MAX_JOB_BYTES), self._mention_the_queue())
        params = await self._inflow.read(check_size("params", message.params_size, MAX_PARAMS_BYTES))
        job = Job.from_message(message, params)
        if await asyncio.to_thread(lambda: Proposal.of(job).job_checksum()) != reviewed:
            raise Refusal("The job that came is not the one that was proposed.", final=True)
        return job, self._gate.require_permit()

    async def _mention_the_queue(self) -> None:
        """Logs that a job is queued if it does not come, as the director sends it as soon as its turn has come."""
        await asyncio.sleep(_QUEUED_SECONDS)
        log.info("%s is queued, by max_experiments here or at another of its sites.", self._gate.label)
        await asyncio.Future()

    async def _take_proposal(self) -> str:
        """Puts the proposal up for review, unless it could not run here. Returns the checksum of its job."""
        resources = self._resources
        try:
            message = await self._inflow.message(pb.Proposal, _MAX_PROPOSAL_BYTES)
            params = await self._inflow.read(check_size("params", message.job.params_size, MAX_REVIEWED_PARAMS))
            proposal = Proposal.from_message(message, params)
            self._collection = resources.collections.named(proposal.job.collection)
            grant = Grant(Subject.of(proposal), self._collection.access, resources.keys, Approvals(resources.folder))
            self._gate.learn(grant, proposal.job)
            if grant.subject.keys:
                check_signed(proposal, self._id, resources.collections.site)
            elif not resources.keys.was_here_unsigned(proposal):
                raise InvalidArgument("The job is not signed by its user. Submit it again, from exp.weights().")
            grant.check()
            if proposal.job.roster.get(resources.collections.site) not in (None, resources.own_key_id):
                raise InvalidArgument("The job names another key for this site than its own. Submit it again.")
            packages = _PRIVATE_PACKAGES if proposal.job.private else proposal.job.packages
            await asyncio.to_thread(require_packages, packages)
        except (InvalidArgument, NotFound, SourceError) as error:
            raise Refusal(str(error), final=True) from None
        self._operations, self._sites = proposal.operations, proposal.sites
        if self._collection.sandbox and await resources.confinement.problem():
            raise Refusal(_NO_SANDBOX, final=True)
        while not self._collection.is_loaded:  # the director knows why from the site's report
            await resources.collections.changes.next()
        if self._collection.catalogue.complete:  # then asking runs nothing, and spares the operator a review
            await self._fingerprints(proposal.job)
        if proposal.job.private and not proposal.job.outline:  # nobody need review what the budget forbids
            charge = self._collection.charge_for(self._id, proposal.job)
            resources.collections.ledger.check(charge, grant.access.privacy)
        if not grant.unreviewed():
            await self._gate.write(lambda: Requests(resources.folder).add(self._id, proposal))
        return proposal.job_checksum()

    async def _until_permitted(self) -> None:
        gate, notices = self._gate, self._resources.notices
        subject = gate.grant.subject
        if not gate.grant.permit():
            log.info("%s waits for you: legation envoy review -n %s", gate.label, self._resources.collections.site)
            notices.waits(self._collection.config.notify, subject.user, subject.experiment, subject.digest)
            await gate.tell(pb.Reply(awaiting=subject.digest))
            while not gate.grant.permit():
                await asyncio.sleep(POLL_SECONDS)
        notices.settled(subject.experiment, subject.digest)
        await gate.write(partial(gate.grant.pin_keys, self._resources.collections.site))

    def _tell_of_new_keys(self) -> None:
        subject, keys = self._gate.grant.subject, self._resources.keys
        for key in subject.keys:
            if keys.awaits_trust(subject.user, key):
                self._resources.notices.has_new_key(self._collection.config.notify, subject.user, key)

    async def _record_start(self, job: Job, permit: Permit) -> None:
        subject = self._gate.grant.subject
        if job.private:
            params = parse_private(job.private).in_words()
        else:
            params = await asyncio.to_thread(params_summary, job.params)
        await self._gate.record(
            "started",
            approved_by=permit.by,
            keys=subject.keys,
            purpose=job.purpose,
            collection=job.collection,
            rounds=subject.rounds,
            sites=self._sites,
            params=params,
            sandbox=bool(self._collection.sandbox),
        )

    async def _watch_approval(self) -> None:
        while True:
            self._allowed_by = self._gate.require_permit().by
            await asyncio.sleep(POLL_SECONDS)

    async def _fingerprints(self, job: Job) -> str:
        """Returns the fingerprints of the datasets that the job needs, and refuses it if one is missing."""
        catalogue = self._collection.catalogue
        required = job.required_datasets(self._operations)
        needs = [(name, f"to {operation} on; set {operation}_on") for operation, name in required.items()]
        needs += [(name, "here; correct datasets=") for name in job.further_datasets]
        found = []
        for name, remedy in needs:
            try:
                survey = await catalogue.find(name, publish=True)
            except (NotFound, InvalidArgument) as error:
                text = f'There is no dataset "{name}" {remedy}. {catalogue.known(name)}'
                raise Refusal(text, final=True) from (None if catalogue.complete else error)
            found.append(survey.fingerprint)
        return " ".join(found)

    async def _work(self, job: Job, fingerprints: str) -> None:
        """Starts a worker and has it run the tasks. Returns once the director has been told why that ended."""
        resources, collection, gate = self._resources, self._collection, self._gate
        with ExitStack() as stack:
            scratch = await gate.write(lambda: Scratch(for_sockets=True))
            folder = stack.enter_context(closing(scratch)).path
            if job.private:
                stack.enter_context(self._charging(job))
            if job.attachments:
                await self._deliver(job, stack.enter_context(resources.deliveries.folder_for_placing()), folder)
            draws = await asyncio.to_thread(self._draws, job, fingerprints)
            confined = await resources.confined(collection.sandbox) if collection.sandbox else None
            device = stack.enter_context(resources.device_among(collection.config.cuda_devices))
            variables = collection.config.sandbox.env if collection.config.sandbox else {}
            worker = stack.enter_context(closing(Worker(gate.label, folder, variables, confined)))
            start = pb.WorkerStart(job=job.to_message(), site=resources.collections.site, device=device)
            await worker.start(start, job.params)
            if job.roster:
                gate.mask_with(SecureExit(self._id, job, resources.collections.site, resources.identity_key))
            feed = Feed(collection, job, gate)
            if self._id not in resources.models:
                resources.models[self._id] = await gate.write(partial(HeldModel, job, resources.folder))
            held = resources.models[self._id]
            supervisor = Supervisor(self._id, job, gate, worker, feed, self._inflow, self._holdings, held)
            await first_of(
                supervisor.run(fingerprints, draws),
                supervisor.report_progress(),
                feed.serve(worker.listener),
                worker.watch_caps(),
            )

    @contextmanager
    def _charging(self, job: Job) -> Iterator[None]:
        """Has the gate charge for a private job, and keeps room for that charge meanwhile."""
        collections = self._resources.collections
        charge = self._collection.charge_for(self._id, job)
        report = partial(asyncio.get_running_loop().call_soon_threadsafe, collections.changes.announce)
        answers = self._holdings.states_folder(self._id)
        self._gate.charge_with(PrivateExit(job, charge, collections.ledger, answers, report))
        with ExitStack() as stack:
            try:
                stack.enter_context(collections.ledger.holding(charge, self._collection.access.privacy))
            except AccessDenied as error:
                raise Refusal(str(error), final=True) from None
            yield

    async def _deliver(self, job: Job, placed: Path, folder: Path) -> None:
        deliveries = self._resources.deliveries
        await deliveries.fetch(self._id, job.attachments, self._channel, self._gate)
        await self._gate.write(lambda: deliveries.place(job.attachments, placed))
        await self._gate.write(lambda: (folder / "files").symlink_to(placed))
        await self._gate.tell(pb.Reply(progress=""))

    def _draws(self, job: Job, fingerprints: str) -> Draws:
        catalogue = self._collection.catalogue
        data = fingerprints
        if not job.required_datasets(self._operations):
            data += catalogue.fingerprints().get("train", "")
        return Draws(self._resources.key, catalogue.site, job, data)
