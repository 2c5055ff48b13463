"""Runs any program: puts its asks to the sites, repeats what is lost, and commits once a round."""

import asyncio
import logging
import math
import sqlite3
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from legation_director.experiments.exchange import READY, Answer, Answers, Ask, Failure, Quorum, Tally
from legation_director.experiments.programs.choice import program_for
from legation_director.experiments.programs.masked import SOME_SITE
from legation_director.experiments.programs.program import Report, Round, State
from legation_director.experiments.progress import Progress
from legation_director.experiments.record import Record, slots_file
from legation_director.experiments.stage import SiteStatus, Stage
from legation_director.experiments.store import Files, Store
from legation_director.experiments.transfers import Versions
from legation_director.registry import Members
from legation_protos.v1.exchange_pb2 import Signed, Task
from legation_shared.errors import Damaged, InvalidArgument
from legation_shared.experiments.blobs import Blob, FileBlob, MemoryBlob, PiecesBlob, StoredBlob, offload
from legation_shared.experiments.changes import travels_as_changes
from legation_shared.experiments.job import Job, Outcome
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.secure.rules import STEPS
from legation_shared.monitoring import meters
from legation_shared.waiting import Changes
from legation_shared.wire.server import public_error

log = logging.getLogger("legation")

MEMORY_BYTES = 96 << 20  # a round's answers wait in memory up to this total, and on disk beyond it
IDLE_SECONDS = 3600  # without a call, after which the workers of fed.open are let go


class _Halt(Exception):
    def __init__(self, outcome: Outcome, failure: Failure | None = None, lasting: bool = True) -> None:
        """An end that is not `lasting` is not stored, so the next start of the director tries again."""
        self.outcome, self.failure, self.lasting = outcome, failure, lasting


class Driver:
    """Sites' sessions take their tasks from `stage`, and hand their replies to `set_status`, `accept` and `refuse`."""

    def __init__(self, record: Record, job: Job, store: Store, members: Members) -> None:
        self.record, self.job = record, job
        self._store, self.members = store, members
        self._plan = record.plan
        self._program = program_for(job, record.plan, self._allocate)
        self.stage: Stage | None = None
        self.stages = Changes()
        self.commits = Changes()
        self.data = dict(record.progress.data)
        self.statuses: dict[str, SiteStatus] = {}
        self.unapproved: set[str] = set()
        """Sites whose last word, even on an earlier connection, was that their operator has yet to decide."""
        self.unfit: dict[str, Failure] = {}
        """Sites that can take no part at all."""
        self.failed_to_start: set[str] = set()
        """Sites that try again only once an ask waits for them."""
        self.deaths: dict[str, int] = {}
        self.queued: dict[str, str] = {}
        """The sites that have no place for it, each with the reason. While there is one, it has no worker anywhere."""
        self.idle_since = asyncio.get_running_loop().time()
        self.has_ended = False
        self._states = dict(record.progress.states)
        self._states_before = self._states  # as they were before the last task that a worker ran
        self._news = Changes()
        self._progress = record.progress  # may be one round ahead of the record's
        if self._progress.sites not in ([], self._plan.sites):  # it is stored only with a round of the new sites
            self._progress = self._progress.with_sites(self._plan.sites)
        self.versions = Versions(record.folder)
        self._call: Blob | None = None
        self._call_terms: Signed | None = None
        self._committing: asyncio.Task[None] | None = None
        self._halt: _Halt | None = None

    @cached_property
    def proposal(self) -> Proposal:
        return Proposal.of(
            self.job,
            revocations=self.record.progress.revocations,
            operations=self._program.operations,
            rounds=self._plan.rounds,
            sites=self._plan.sites,
            signatures=self._plan.signed_terms(),
        )

    def wants(self, site: str) -> bool:
        return site in self._plan.sites and not self._halt

    def notify(self) -> None:
        self._news.announce()

    def note(self, text: str, private: str = "") -> None:
        self._store.note(self.record, text, private)

    def cancel(self) -> None:
        self._stop(_Halt("cancelled"))

    def abandon(self, error: BaseException) -> None:
        """Ends the experiment for a fault at the director."""
        if isinstance(error, OSError | sqlite3.Error):
            text = (
                f"The director cannot use its disk: {getattr(error, 'strerror', None) or error}. Round "
                f"{self.record.progress.round} is intact. Free some space, then call exp.resume()."
            )
        else:
            text = str(public_error(error))
        self._stop(_Halt("failed", Failure(text), lasting=not isinstance(error, Damaged)))

    def _stop(self, halt: _Halt) -> None:
        self._halt = self._halt or halt
        self.notify()

    def set_queued(self, reasons: dict[str, str]) -> None:
        has_changed = bool(reasons) != bool(self.queued)
        self.queued = reasons
        if has_changed:
            self.note(f"It is queued at {', '.join(reasons)}, by max_experiments." if reasons else "Its turn has come.")
            self.stages.announce()
            self.notify()

    def task_for(self, ask: Ask, site: str) -> Task:
        held = self.record.progress.states, self._progress.states, self._states
        return Task(
            operation=ask.operation,
            round=ask.round,
            rounds=max(self._plan.rounds, ask.round),
            sizes=[part.size for part in ask.common],
            state=self._states.get(site, ""),
            keep=[states[site] for states in held if states.get(site)],
            cohort=self._progress.cohort,
            signed=self._call_terms,
        )

    def set_status(self, site: str, status: SiteStatus | None) -> None:
        """Takes what a site says of itself, or None once it is no longer connected."""
        if status:
            self.statuses[site] = status
            self.unapproved.discard(site)
            if status.kind == "awaiting":
                self.unapproved.add(site)
        else:
            self.statuses.pop(site, None)
        if self.stage and not self.stage.is_task:
            self._count_if_ready(self.stage, site)
        self.notify()

    def _count_if_ready(self, stage: Stage, site: str) -> None:
        stage.tally.answered.discard(site)
        if site in self.statuses and self.statuses[site].kind == "ready" and stage.tally.awaits(site):
            stage.tally.answered.add(site)

    def accept(self, stage: Stage, site: str, answer: Answer, state: str) -> None:
        """`state` is the key of the `site.state` that goes with the answer."""
        if stage is self.stage and stage.tally.awaits(site):
            stage.answers[site] = answer
            stage.tally.answered.add(site)
            self._states[site] = state
            self.deaths[site] = 0
            self.notify()

    def refuse(self, site: str, failure: Failure, final: bool = False) -> None:
        """Takes a site out of the ask under way or, if `final`, out of all."""
        self.note(failure.text, failure.private)
        if final:
            self.unfit[site] = failure
        if self.stage and self.stage.tally.awaits(site):
            self.stage.tally.failed[site] = failure
        self.notify()

    @property
    def awaits_call(self) -> bool:
        is_idle = self._call is None and self._progress.round == self.record.progress.round
        return "call" in self.job.functions and is_idle and not self._halt

    def call(self, number: int, params: Blob, terms: Signed) -> None:
        """Takes the next call of `fed.open`, and ignores any other."""
        if self.awaits_call and number == self._progress.round + 1:
            self._call, self._call_terms = params, terms
            self.notify()

    def spool(self, size: int) -> Blob:
        """An empty blob for bytes that arrive, in memory if as many from every site would fit."""
        parts = 2 if self.job.controls else 1
        in_memory = size * parts * len(self._plan.sites) <= MEMORY_BYTES
        return PiecesBlob(size) if in_memory else FileBlob.temporary(self.record.folder, size)

    def _allocate(self, name: str, size: int, header: bytes) -> Blob:
        if size <= MEMORY_BYTES // 4:
            return MemoryBlob(size)
        if not name:
            return FileBlob.temporary(self.record.folder, size)
        return StoredBlob.create(self.record.folder / name, size, header)

    def waiting_for(self) -> dict[str, str]:
        return self.queued | (self.stage.waiting_for(self.statuses, self.members) if self.stage else {})

    def site_progress(self) -> dict[str, str]:
        if self.queued:
            return self.waiting_for()
        return self.stage.progress(self.statuses, self.members) if self.stage else {}

    def status(self) -> str:
        is_at_work = bool(self.stage and self.stage.is_task)
        if is_at_work and self._plan.min_sites:
            return "running"
        if self.stage and self.stage.awaits_approval(self.statuses, self.members):
            return "awaiting_approval"
        return "running" if self._progress.round or is_at_work else "pending"

    async def run(self) -> None:
        try:
            await self._rounds()
        except _Halt as raised:
            self._stop(raised)
        except Exception as error:
            self.abandon(error)
        if self._committing:
            await self._committing
        if not self._halt or self._program.is_done(self.record.progress):
            self._halt = _Halt("finished")
        await self._end(self._halt)

    def release(self) -> None:
        """Lets go of the sessions and the callers that wait, once `run` has ended."""
        self.has_ended = True
        self.stages.announce()
        self.commits.announce()

    async def _end(self, halt: _Halt) -> None:
        record = self.record
        if not halt.lasting and halt.failure:
            log.error('Experiment "%s" cannot go on: %s', record.name, halt.failure.text)
            record.outcome, record.failure = halt.outcome, halt.failure
            return
        if record.progress.is_out_of_patience(self._plan):
            self.note(f"{self._plan.patience} round(s) have passed without a better best.")
        for remark in record.progress.remarks(self._plan):
            self.note(remark)
        self.note(f"The experiment has ended: {halt.outcome}.")
        await self._store.end(record, halt.outcome, halt.failure)
        log.info('Experiment "%s" has ended: %s.', record.name, halt.outcome)

    async def _rounds(self) -> None:
        if self._program.is_done(self._progress) or self._halt:
            return
        state = await self._stored_state()
        quorum = Quorum(self._plan.min_sites, self._plan.round_timeout, patient=True)
        await self._collect(Ask(READY, self._progress.round + 1, self._plan.sites, quorum))
        while not self._program.is_done(self._progress):
            if "call" in self.job.functions:
                await self._until_called()
            state, report = await self._play(replace(state, progress=self._progress, call=self._call))
            await self._commit(state.progress, report)
            del report  # frees its blobs before the next round

    async def _stored_state(self) -> State:
        record, done = self.record, self.record.progress.round
        if "train" not in self.job.functions and done:
            return State(record.progress, MemoryBlob(0))
        weights = record.weights(done)
        slots = record.open(slots_file(done)) if done and self._program.slots_size else None
        await offload(weights.size, weights.verify)
        record.sweep()
        return State(record.progress, weights, slots)

    async def _until_called(self) -> None:
        self.idle_since = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                while not self._call and not self._halt:
                    await self._news.next()
        except TimeoutError:
            raise _Halt("finished") from None

    async def _play(self, state: State) -> tuple[State, Report]:
        """Takes the program through one round. Its steps between the asks run off the event loop if they are large."""
        steps = self._program.round(state)
        answers = None
        while True:
            size = state.weights.size * (1 + len(answers or ()))
            step = await offload(size, partial(_advance, steps, answers))
            if not isinstance(step, Ask):
                return step
            del answers
            answers = await self._collect(step)

    async def _commit(self, progress: Progress, report: Report) -> None:
        """Stores a round. The next one starts while it is written, but nobody is told of it until it is durable."""
        if self._committing:
            await self._committing
        if self._halt:
            raise self._halt
        for name, sites in progress.undefined.items():
            for site in sites.keys() - self._progress.undefined.get(name, {}).keys():
                self.note(f'Round {progress.round}: "{name}" is NaN at {_named(site)}, which its mean leaves out.')
        if progress.round:  # validating the first weights leaves no trace on later rounds
            progress = replace(progress, states=dict(self._states), data=dict(self.data))
        self._progress = progress
        self._call = None
        self._committing = asyncio.create_task(self._write(progress, report))

    async def _write(self, progress: Progress, report: Report) -> None:
        def save() -> Files:
            return {name: blob.save(self.record.folder / name, header) for name, (header, blob) in report.files.items()}

        try:
            await self._store.commit(self.record, progress, report.rows, save)
            meters["rounds_total"] += 1
        except Exception as error:
            self.abandon(error)
        self.commits.announce()

    async def _collect(self, ask: Ask) -> Answers:
        """Puts an ask to the sites, and returns their answers once there are enough."""
        if ask.is_repeat:
            self.note(f"Round {ask.round}, {ask.operation}: a site has lost its masks, so all sites repeat the task.")
            self._states = dict(self._states_before)
        elif ask.operation not in STEPS:
            self._states_before = dict(self._states)
        if travels_as_changes(self.job, ask.operation):
            self.versions.add(ask.common[0])
        tally = Tally(dict.fromkeys(ask.sites), ask.quorum, _deadline(ask.quorum))
        tally.failed = {site: failure for site, failure in self.unfit.items() if site in tally.sites}
        self.stage = stage = Stage(ask, tally)
        if not stage.is_task:
            for site in ask.sites:
                self._count_if_ready(stage, site)
        self.stages.announce()
        try:
            await self._until_closed(stage)
            if stage.is_task and (missing := tally.missing()):
                self.note(f"Round {ask.round}, {ask.operation}: went on without {', '.join(missing)}.")
            return dict(sorted(stage.answers.items()))
        finally:
            tally.sites = []  # so that it awaits none
            stage.answers, stage.uploads = {}, {}
            self.stages.announce()

    async def _until_closed(self, stage: Stage) -> None:
        """Waits until the ask is over. Raises if it fails, or the experiment is stopped."""
        tally = stage.tally
        was_queued = False
        while not self._halt:
            if self.queued or was_queued:  # that time does not count
                tally.deadline = _deadline(tally.quorum)
            was_queued = bool(self.queued)
            has_enough = len(tally.answered) >= (tally.quorum.sites or math.inf)
            away = stage.absences(self.statuses, self.members) if has_enough else ()
            now = asyncio.get_running_loop().time()
            verdict = tally.verdict(away, now)
            if isinstance(verdict, Failure):
                raise _Halt("failed", verdict)
            if verdict == "close":
                return
            with suppress(TimeoutError):
                async with asyncio.timeout_at(tally.deadline if now < tally.deadline < math.inf else None):
                    await self._news.next()
        raise self._halt


def _deadline(quorum: Quorum) -> float:
    """When an ask that starts now runs out."""
    return asyncio.get_running_loop().time() + (quorum.seconds or math.inf)


def _named(site: str) -> str:
    return site if site == SOME_SITE else f'site "{site}"'


def _advance(steps: Round, answers: Answers | None) -> Ask | tuple[State, Report]:
    """The program's next ask, or the end of its round."""
    try:
        return next(steps) if answers is None else steps.send(answers)
    except StopIteration as end:
        result: tuple[State, Report] = end.value
        return result
    except InvalidArgument as error:
        raise _Halt("failed", Failure(str(error))) from None
