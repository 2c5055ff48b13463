"""All experiments of a director: admits them, runs them and finds them."""

import asyncio
import hashlib
import logging
import secrets
import shutil
from collections.abc import Callable
from dataclasses import replace

from legation_director.authority import Authority
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import Record, weights_file
from legation_director.experiments.rounds import Failure
from legation_director.experiments.runner import Runner
from legation_director.experiments.store import Store
from legation_director.registry import Registry
from legation_shared.audit import Audit
from legation_shared.errors import Conflict, InvalidArgument, LegationError, NotFound, Unavailable, choices
from legation_shared.experiments.aggregation import check_values
from legation_shared.experiments.blobs import StoredBlob
from legation_shared.experiments.job import Job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.weights import Layout
from legation_shared.identity.certificates import Caller
from legation_shared.identity.principal import ADMIN, Principal
from legation_shared.monitoring import meters
from legation_shared.wire.flow import Inflow
from legation_shared.wire.server import public_error

log = logging.getLogger("legation")

MAX_UNFINISHED = 32  # for each user


class Manager:
    def __init__(
        self, store: Store, registry: Registry, authority: Authority, audit: Audit, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called whenever an experiment starts or ends."""
        self.store, self.registry, self.audit = store, registry, audit
        self._authority, self._on_change = authority, on_change
        self.records = {record.id: record for record in store.load()}
        self.runners: dict[str, Runner] = {}
        self.tasks: dict[str, asyncio.Task[None]] = {}
        self._arriving: dict[str, Job] = {}
        for record in self.records.values():
            if not record.outcome:
                try:
                    self._start(record, record.job())
                except (OSError, LegationError) as error:
                    log.error('Experiment "%s" cannot go on: %s', record.name, error)
                    record.outcome, record.failure = "failed", Failure(str(public_error(error)))

    def stop(self) -> None:
        """Leaves the experiments to go on at the next start."""
        for task in self.tasks.values():
            task.cancel()

    def _start(self, record: Record, job: Job) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            del self.runners[record.id], self.tasks[record.id]
            self._on_change()
            meters["experiments_running"] = len(self.runners)
            if not task.cancelled() and task.exception():
                log.error('The end of experiment "%s" could not be stored: %s', record.name, task.exception())
            if record.outcome:
                self._record_end(record)

        self.runners[record.id] = runner = Runner(record, job, self.store, self.registry)
        if self._is_revoked(record):  # while it was being stored, or just before a restart
            runner.cancel()
        self.tasks[record.id] = asyncio.create_task(runner.run())
        self.tasks[record.id].add_done_callback(ended)
        meters["experiments_running"] = len(self.runners)
        self._on_change()

    def _record_end(self, record: Record) -> None:
        facts = {"user": record.user, "experiment": record.name, "rounds": record.progress.round}
        try:
            self.audit.record(str(record.outcome), **facts)
        except OSError as error:
            log.error('The end of experiment "%s" could not be added to the audit log: %s', record.name, error)

    def _is_revoked(self, record: Record) -> bool:
        return self._authority.revocations.get(record.user, 0) != record.progress.revocations

    def at(self, site: str) -> list[str]:
        """The ids of the experiments that a site takes part in now."""
        return [key for key, runner in self.runners.items() if runner.wants(site)]

    def exclude(self, who: Principal) -> None:
        """Stops the experiments of a revoked user, and takes a revoked site out of all."""
        for runner in self.runners.values():
            if who == ("user", runner.record.user):
                runner.cancel()
            elif who.role == "site" and who.name in runner.record.plan.sites:
                runner.refuse(None, who.name, Failure(f'The admin has revoked site "{who.name}".'))

    def visible(self, user: str) -> list[Record]:
        return [record for record in self.records.values() if user in (record.user, ADMIN.name)]

    def find(self, wanted: str, user: str) -> Record:
        """By id or name. Another user's experiment is not found."""
        record = self.records.get(wanted) or next((r for r in self.records.values() if r.name == wanted), None)
        if record is None or user not in (record.user, ADMIN.name):
            names = [record.name for record in self.visible(user)][-20:]
            raise NotFound(f'User "{user}" has no experiment "{wanted:.100}". {choices(wanted[:100], names)}')
        return record

    async def submit(self, key: str, job: Job, plan: Plan, inflow: Inflow, caller: Caller) -> Record:
        if key in self.records:
            return self.find(key, job.user)
        self._authority.admit(caller)
        self._admit(key, job, plan)
        self.audit.record("submitted", user=job.user, experiment=job.name, digest=job.digest(), sites=plan.sites)
        record = self.store.draft(key, job, plan)
        record.progress = Progress(revocations=self._authority.revocations.get(job.user, 0))
        self._arriving[key] = job
        try:
            origin = await _receive_weights(record, Layout(job.tensors), inflow)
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
        plan.check_new(validates="validate" in job.functions)
        if key in self._arriving:
            raise Unavailable("This experiment is still arriving on another call.")
        if job.name in [r.name for r in self.records.values()] + [j.name for j in self._arriving.values()]:
            raise Conflict(
                f'The name "{job.name}" is in use. Choose another, attach with fed.experiment("{job.name}"), or '
                f"remove that one with: legation experiments delete {job.name}"
            )
        jobs = [*(runner.job for runner in self.runners.values()), *self._arriving.values()]
        if sum(other.user == job.user for other in jobs) >= MAX_UNFINISHED:
            raise InvalidArgument(
                f'User "{job.user}" has {MAX_UNFINISHED} unfinished experiments, the limit. Cancel some.'
            )
        if plan.sites != sorted(set(plan.sites) & self.registry.reports.keys()):
            raise NotFound(f"The sites must be registered and in name order. {choices('', self.registry.reports)}")

    async def cancel(self, record: Record) -> None:
        if record.id in self.runners:
            self.runners[record.id].cancel()
            await asyncio.wait([self.tasks[record.id]])

    async def delete(self, record: Record) -> None:
        if not record.outcome:
            raise Conflict(f'Experiment "{record.name}" has not ended. Cancel it first.')
        await self.store.delete(record)
        self.records.pop(record.id, None)


async def _receive_weights(record: Record, layout: Layout, inflow: Inflow) -> str:
    """Stores the first weights, and returns the job's `origin`."""
    plan, path = record.plan, record.folder / weights_file(0)
    # Where timing decides who takes part, a repeat could meet the same random draws with other weights.
    by_chance = secrets.token_hex(16) if plan.min_sites or plan.round_timeout else None
    origin = hashlib.sha256(ascii((layout.entries, plan.sites, plan.strategy, plan.fraction, by_chance)).encode())
    weights = StoredBlob.create(path, layout.size, layout.safetensors_header())
    async for piece in inflow.pieces(layout.size):
        origin.update(piece)
        weights.append(piece)
    await asyncio.to_thread(check_values, layout, weights, None)
    record.files[path.name] = await asyncio.to_thread(weights.save, path)
    return origin.hexdigest()
