"""All experiments of a director: admits them, runs them and finds them."""

import asyncio
import hashlib
import logging
import secrets
import shutil
from collections.abc import Callable
from dataclasses import replace

from legation_director.authority import Authority
from legation_director.experiments.driver import Driver
from legation_director.experiments.exchange import Failure
from legation_director.experiments.progress import Progress
from legation_director.experiments.queueing import Queue
from legation_director.experiments.record import FIRST_WEIGHTS, Record
from legation_director.experiments.resuming import resumed
from legation_director.experiments.store import Store
from legation_director.experiments.uploads import Uploads
from legation_director.registry import Registry
from legation_protos.v1.experiments_pb2 import ReleaseRequest, ResumeRequest
from legation_shared.audit import Audit
from legation_shared.errors import (
    AccessDenied,
    Conflict,
    InvalidArgument,
    LegationError,
    NotFound,
    Unavailable,
    choices,
)
from legation_shared.experiments.aggregation import check_values
from legation_shared.experiments.blobs import StoredBlob
from legation_shared.experiments.job import MAX_TEXT, Job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.secure.rules import check_secure
from legation_shared.experiments.weights import Layout
from legation_shared.identity.certificates import Caller
from legation_shared.identity.principal import ADMIN, Principal
from legation_shared.monitoring import meters
from legation_shared.wire.flow import Inflow
from legation_shared.wire.server import public_error

log = logging.getLogger("legation")

MAX_UNFINISHED = 32  # for each user
_OUTCOMES_KEPT = 10_000


class Manager:
    def __init__(
        self, store: Store, registry: Registry, authority: Authority, audit: Audit, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called whenever an experiment starts, ends or is deleted."""
        self.store, self.registry, self.audit = store, registry, audit
        self._authority, self._on_change = authority, on_change
        self.records = {record.id: record for record in store.load()}
        self.drivers: dict[str, Driver] = {}
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self.queue = Queue(self.drivers)
        self.uploads = Uploads(store.home)
        self.deletions = 0
        """How many there have been since the start. Sites look for states to delete whenever it changes."""
        self._deleted_outcomes: dict[str, str] = {}  # a call is deleted before the sites can ask how it ended
        self._arriving: dict[str, Job] = {}
        self._changing = asyncio.Lock()  # held to resume, share or delete
        for record in self.records.values():
            if not record.outcome:
                try:
                    self._start(record, record.job())
                except (OSError, LegationError) as error:
                    log.error('Experiment "%s" cannot go on: %s', record.name, error)
                    record.outcome, record.failure = "failed", Failure(str(public_error(error)))

    def stop(self) -> None:
        """Leaves the experiments to go on at the next start."""
        self.queue.stop()
        for task in self.tasks.values():
            task.cancel()

    def _start(self, record: Record, job: Job) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            del self.drivers[record.id], self.tasks[record.id]
            driver.release()
            if not task.cancelled():
                self.queue.settle()
            self._on_change()
            meters["experiments_running"] = len(self.drivers)
            if not task.cancelled() and task.exception():
                log.error('The end of experiment "%s" could not be stored: %s', record.name, task.exception())
            if record.outcome:
                self._record_end(record)

        self.drivers[record.id] = driver = Driver(record, job, self.store, self.registry.members(job.collection))
        if self._is_revoked(record):  # while it was being stored, or just before a restart
            driver.cancel()
        self.queue.settle()
        self.tasks[record.id] = asyncio.create_task(driver.run())
        self.tasks[record.id].add_done_callback(ended)
        meters["experiments_running"] = len(self.drivers)
        self._on_change()

    def _record_end(self, record: Record) -> None:
        facts = {"user": record.user, "experiment": record.name, "rounds": record.progress.round}
        try:
            self.audit.record(str(record.outcome), **facts)
        except OSError as error:
            log.error('The end of experiment "%s" could not be added to the audit log: %s', record.name, error)

    def _revocations(self, user: str) -> int:
        return self._authority.revocations.get(user, 0)

    def _is_revoked(self, record: Record) -> bool:
        return self._revocations(record.user) != record.progress.revocations

    def at(self, site: str) -> list[str]:
        """The ids of the experiments that a site takes part in now."""
        return [key for key, driver in self.drivers.items() if driver.wants(site)]

    def exclude(self, who: Principal) -> None:
        """Stops the experiments of a revoked user, and takes a revoked site out of all."""
        for driver in self.drivers.values():
            if who == ("user", driver.record.user):
                driver.cancel()
            elif who.role == "site" and who.name in driver.record.plan.sites:
                driver.refuse(who.name, Failure(f'The admin has revoked site "{who.name}".'), final=True)

    def readers(self, record: Record) -> list[str]:
        """The users that it is shared with. A share ends when its holder is revoked."""
        return sorted(user for user, revocations in record.shares.items() if revocations == self._revocations(user))

    def _may_read(self, record: Record, user: str) -> bool:
        return user in (record.user, ADMIN.name, *self.readers(record))

    def visible(self, user: str) -> list[Record]:
        return [record for record in self.records.values() if self._may_read(record, user)]

    def find(self, wanted: str, user: str) -> Record:
        """Finds an experiment by id or name. One that the user may not read is not found."""
        record = self.records.get(wanted) or next((r for r in self.records.values() if r.name == wanted), None)
        if record is None or not self._may_read(record, user):
            names = [record.name for record in self.visible(user)][-20:]
            raise NotFound(f'User "{user}" has no experiment "{wanted:.100}". {choices(wanted[:100], names)}')
        return record

    def own(self, wanted: str, user: str, or_admin: bool = False) -> Record:
        """Finds an experiment that the user may change."""
        record = self.find(wanted, user)
        if user != record.user and not (or_admin and user == ADMIN.name):
            raise AccessDenied(f'Experiment "{record.name}" belongs to user "{record.user}", who alone can do that.')
        return record

    async def submit(self, key: str, job: Job, plan: Plan, inflow: Inflow, caller: Caller) -> Record:
        await self.uploads.require(job)
        if key in self.records:
            return self.own(key, job.user)
        self._authority.admit(caller)
        self._admit(key, job, plan)
        self.audit.record("submitted", user=job.user, experiment=job.name, digest=job.digest(), sites=plan.sites)
        record = self.store.draft(key, job, plan)
        record.progress = Progress(revocations=self._revocations(job.user)).with_sites(plan.sites)
        self._arriving[key] = job
        try:
            origin = await _receive_weights(record, job.form.layout, inflow)
            self._authority.admit(caller)
        except BaseException:
            del self._arriving[key]
            shutil.rmtree(record.folder, ignore_errors=True)
            raise
        # A caller who hangs up must not cut the commit in two.
        await asyncio.shield(self._add(record, replace(job, origin=origin)))
        self._authority.admit(caller)
        return record

    async def _add(self, record: Record, job: Job) -> None:
        try:
            await self.store.add(record, job)
        finally:
            del self._arriving[record.id]
        self.records[record.id] = record
        self._start(record, job)
        log.info('User "%s" submitted experiment "%s".', job.user, job.name)

    def _admit(self, key: str, job: Job, plan: Plan) -> None:
        plan.check_new(job.functions)
        check_secure(job, plan)
        if job.controls != (plan.strategy[0] == "Scaffold"):
            raise InvalidArgument("The job and its strategy disagree on whether there are control variates.")
        if key in self._arriving:
            raise Unavailable("This experiment is still arriving on another call.")
        if job.name in [r.name for r in self.records.values()] + [j.name for j in self._arriving.values()]:
            raise Conflict(
                f'The name "{job.name}" is in use. Choose another, attach with fed.experiment("{job.name}"), or '
                f"remove that one with: legation experiments delete {job.name}"
            )
        self._check_room(job.user)
        self._check_sites(job, plan)

    def _check_room(self, user: str) -> None:
        jobs = [*(driver.job for driver in self.drivers.values()), *self._arriving.values()]
        if sum(job.user == user for job in jobs) >= MAX_UNFINISHED:
            raise InvalidArgument(f'User "{user}" has {MAX_UNFINISHED} unfinished experiments, the limit. Cancel some.')

    def _check_sites(self, job: Job, plan: Plan) -> None:
        known = self.registry.members(job.collection).reports
        if unknown := [site for site in plan.sites if site not in known]:
            raise NotFound(
                f'There is no site "{unknown[0]:.100}" in the collection "{job.collection}". Pass sites=[...]. '
                f"{choices(unknown[0][:100], known)}"
            )
        if plan.sites != sorted(set(plan.sites)):
            raise InvalidArgument("The sites must be in name order, each once.")

    async def cancel(self, record: Record) -> None:
        if record.id in self.drivers:
            self.drivers[record.id].cancel()
            await asyncio.wait([self.tasks[record.id]])

    async def resume(self, request: ResumeRequest, user: str) -> Record:
        async with self._changing:
            record = self.own(request.experiment, user)
            if request.id and record.progress.resumed == request.id:
                return record
            if record.outcome and record.id in self.tasks:
                await asyncio.wait([self.tasks[record.id]])
            job = await asyncio.to_thread(record.job)
            plan, progress = resumed(record, job, request, self.registry.members(job.collection).reports)
            self._check_room(user)
            self._check_sites(job, plan)
            self.audit.record("resumed", user=user, experiment=record.name, rounds=plan.rounds, sites=plan.sites)
            await self.store.reopen(record, plan, replace(progress, revocations=self._revocations(user)))
            self.store.note(record, f"Resumed after round {progress.round}, with {', '.join(plan.sites)}.")
            self._start(record, job)
            return record

    async def share(self, wanted: str, user: str, reader: str, shared: bool) -> Record:
        async with self._changing:
            record = self.own(wanted, user)
            users = self._authority.users()
            if reader not in (*users, *record.shares):
                raise NotFound(
                    f'There is no user "{reader:.100}". The admin can invite them: legation invite user NAME'
                )
            shares = {name: count for name, count in record.shares.items() if name != reader}
            if shared and reader in users:
                shares[reader] = self._revocations(reader)
            self.audit.record("shared" if shared else "unshared", user=user, experiment=record.name, reader=reader)
            await self.store.set_shares(record, shares)
            return record

    def outcome(self, key: str) -> str | None:
        return self.records[key].outcome if key in self.records else self._deleted_outcomes.get(key)

    async def release(self, site: str, request: ReleaseRequest) -> None:
        """Adds a site's message to the log and, if the experiment failed with it, to the error."""
        async with self._changing:
            record = self.records.get(request.experiment)
            text = request.text[: 3 * MAX_TEXT]
            if not record or site not in record.plan.sites:
                raise NotFound(f'The director has no such experiment at site "{site}". Its user may have deleted it.')
            self.audit.record("released", site=site, experiment=record.name, id=request.id[:32])
            self.store.note(record, f'Site "{site}" has released the message with id {request.id[:32]}:', text)
            if record.outcome and record.failure and record.failure.withheld == request.id:
                await self.store.end(record, record.outcome, replace(record.failure, private=text))
            await self.store.written()

    async def delete(self, wanted: str, user: str) -> None:
        async with self._changing:
            record = self.own(wanted, user, or_admin=True)
            if not record.outcome:
                raise Conflict(f'Experiment "{record.name}" has not ended. Cancel it first.')
            # The files of a call, or of an experiment that never began, are likely to be wanted again.
            freed = self.store.attached(record.user) if record.progress.answered else set()
            await self.store.delete(record)
            del self.records[record.id]
            self._deleted_outcomes[record.id] = record.outcome
            if len(self._deleted_outcomes) > _OUTCOMES_KEPT:
                del self._deleted_outcomes[next(iter(self._deleted_outcomes))]
            self.deletions += 1
            self._on_change()
            self.audit.record("deleted", user=user, experiment=record.name)
            arriving = {attachment.sha256 for job in self._arriving.values() for attachment in job.attachments}
            await self.uploads.tidy(record.user, self.store.attached(record.user) | arriving, freed)


async def _receive_weights(record: Record, layout: Layout, inflow: Inflow) -> str:
    """Stores the first weights, and returns the job's `origin`."""
    plan = record.plan
    path = record.folder / FIRST_WEIGHTS
    # Where timing decides who takes part, a repeat could meet the same random draws with other weights.
    by_chance = secrets.token_hex(16) if plan.min_sites or plan.round_timeout else None
    origin = hashlib.sha256(ascii((layout.entries, plan.strategy, plan.fraction, by_chance)).encode())
    weights = StoredBlob.create(path, layout.size, layout.safetensors_header())
    async for piece in inflow.pieces(layout.size):
        origin.update(piece)
        weights.append(piece)
    await asyncio.to_thread(check_values, layout, weights, None)
    record.files[path.name] = await asyncio.to_thread(weights.save, path)
    return origin.hexdigest()
