"""Takes one experiment through its rounds."""

import asyncio
import logging
import math
import sqlite3
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from legation_director.experiments.progress import Progress, undefined_metrics
from legation_director.experiments.record import Record, slots_file, weights_file
from legation_director.experiments.rounds import Failure, Row, Tally, metric_rows
from legation_director.experiments.store import Files, Store
from legation_director.registry import Registry
from legation_shared.errors import Damaged, InvalidArgument
from legation_shared.experiments.aggregation import aggregate, slots_size
from legation_shared.experiments.blobs import Blob, FileBlob, MemoryBlob, StoredBlob, offload
from legation_shared.experiments.job import Job, Outcome, Phase, Reply
from legation_shared.experiments.proposals import Proposal
from legation_shared.experiments.strategies import build_strategy
from legation_shared.experiments.weights import Layout
from legation_shared.monitoring import meters
from legation_shared.waiting import Changes
from legation_shared.wire.server import public_error

log = logging.getLogger("legation")

MEMORY_BYTES = 96 << 20  # a round's updates wait in memory up to this total, and on disk beyond it


@dataclass
class Stage:
    """One phase of one round or, without a phase, the wait for the sites to be ready."""

    phase: Phase | None
    round: int
    weights: Blob
    tally: Tally
    replies: dict[str, tuple[Reply, Blob]] = field(default_factory=dict)
    drops: Counter[str] = field(default_factory=Counter)
    """How often each site's connection was lost while it was at work on this stage."""


class _Halt(Exception):
    def __init__(self, outcome: Outcome, failure: Failure | None = None, lasting: bool = True) -> None:
        """An end that is not `lasting` is not stored, so the next start of the director tries again."""
        self.outcome, self.failure, self.lasting = outcome, failure, lasting


class Runner:
    """Sites' sessions take their tasks from `stage`, and hand their replies to `accept` and `refuse`."""

    def __init__(self, record: Record, job: Job, store: Store, registry: Registry) -> None:
        self.record, self.job, self.layout = record, job, Layout(job.tensors)
        self._store, self._registry, self._plan = store, registry, record.plan
        self._strategy, self._header = build_strategy(*record.plan.strategy), self.layout.safetensors_header()
        self.stage: Stage | None = None
        self.stages = Changes()
        self.states = dict(record.progress.states)
        self.data = dict(record.progress.data)
        self.standing: dict[str, Reply] = {}
        """For each connected site, what it last said of its readiness."""
        self.unfit: dict[str, Failure] = {}
        """Sites that can take no part at all."""
        self.deaths: dict[str, int] = {}
        self._news = Changes()
        self._progress = record.progress  # may be one round ahead of the record's
        self._committing: asyncio.Task[None] | None = None
        self._halt: _Halt | None = None

    @cached_property
    def proposal(self) -> Proposal:
        return Proposal.of(self.job, self.record.progress.revocations)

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
                f"{self.record.progress.round} is intact. Free some space, then submit again from exp.weights()."
            )
        else:
            text = str(public_error(error))
        self._stop(_Halt("failed", Failure(text), lasting=not isinstance(error, Damaged)))

    def _stop(self, halt: _Halt) -> None:
        self._halt = self._halt or halt
        self.notify()

    def accept(self, stage: Stage, site: str, reply: Reply, content: Blob) -> None:
        if stage is self.stage and stage.tally.awaits(site):
            stage.replies[site] = reply, content
            stage.tally.answered.add(site)
            self.states[site], self.deaths[site] = reply.state, 0
            self.notify()

    def refuse(self, stage: Stage | None, site: str, failure: Failure) -> None:
        """Without a stage, the site is out for good."""
        self.note(failure.text, failure.private)
        if stage is None:
            self.unfit[site] = failure
        elif stage.tally.awaits(site):
            stage.tally.failed[site] = failure
        self.notify()

    def needed_states(self, site: str) -> list[str]:
        held = self.record.progress.states, self._progress.states, self.states
        return [states[site] for states in held if states.get(site)]

    def spool(self, size: int) -> Blob:
        in_memory = size * len(self._plan.sites) <= MEMORY_BYTES
        return MemoryBlob(size) if in_memory else FileBlob.temporary(self.record.folder, size)

    def absences(self) -> dict[str, str]:
        """The sites that the stage lacks and that are not at work on it, each with the reason."""
        found = {}
        for site in self.stage.tally.missing() if self.stage else ():
            said = self.standing.get(site)
            if site not in self._registry.online:
                found[site] = "offline"
            elif said and said.kind == "awaiting":
                found[site] = f"approval of {said.text}"
            elif said and said.kind == "stalled":
                found[site] = said.text
        return found

    def waiting_for(self) -> dict[str, str]:
        """The absences, and the sites that are at work but held up."""
        if not self.stage:
            return {}
        found = self.absences()
        for site in self.stage.tally.missing():
            if site not in found and (trouble := self._registry.trouble(site)):
                found[site] = trouble
            if (drops := self.stage.drops[site]) > 1:
                found[site] = f"{found.get(site, 'at work')}, after losing its connection {drops} times in this round"
        return found

    def status(self) -> str:
        if self.stage and self.stage.phase and self._plan.min_sites:
            return "running"
        if any(reason.startswith("approval of ") for reason in self.absences().values()):
            return "awaiting_approval"
        return "running" if self._progress.round or (self.stage and self.stage.phase) else "pending"

    async def run(self) -> None:
        try:
            await self._rounds()
        except _Halt as raised:
            self._stop(raised)
        except Exception as error:
            self.abandon(error)
        if self._committing:
            await self._committing
        done = self.record.progress.round == self._plan.rounds
        halt = self._halt if self._halt and not done else _Halt("finished")
        if not halt.lasting and halt.failure:
            log.error('Experiment "%s" cannot go on: %s', self.record.name, halt.failure.text)
            self.record.outcome, self.record.failure = halt.outcome, halt.failure
            return
        for remark in self.record.progress.remarks(self._plan):
            self.note(remark)
        self.note(f"The experiment has ended: {halt.outcome}.")
        await self._store.end(self.record, halt.outcome, halt.failure)
        log.info('Experiment "%s" has ended: %s.', self.record.name, halt.outcome)

    async def _rounds(self) -> None:
        record, plan, done = self.record, self._plan, self.record.progress.round
        if done == plan.rounds or self._halt:
            return
        weights = record.open(weights_file(done), self.layout.size)
        slots = record.open(slots_file(done)) if done and slots_size(self.layout, self._strategy) else None
        await offload(weights.size, weights.verify)
        record.sweep()
        await self._collect(None, done + 1, plan.sites, weights)
        if "run" in self.job.functions:
            results = await self._collect("run", 1, plan.sites, weights)
            await self._commit([], {record.result_file(site): (b"", blob) for site, (_, blob) in results.items()})
            return
        for number in range(done + 1, plan.rounds + 1):
            weights, slots, rows = await self._train(number, weights, slots)
            if "validate" in self.job.functions:
                scores = await self._collect("validate", number, plan.sites, weights)
                rows += metric_rows(number, "validate", {site: reply.metrics for site, (reply, _) in scores.items()})
            files = {weights_file(number): (self._header, weights)}
            if slots.size:
                files[slots_file(number)] = b"", slots
            await self._commit(rows, files)

    async def _train(self, number: int, weights: Blob, slots: Blob | None) -> tuple[Blob, Blob, list[Row]]:
        replies = await self._collect("train", number, self._plan.sampled(number), weights)
        metrics = {site: replies[site][0].metrics for site in sorted(replies)}
        after = (
            self._checkpoint(weights_file(number), self.layout.size, self._header),
            self._checkpoint(slots_file(number), slots_size(self.layout, self._strategy)),
        )
        updates, counts = [replies[site][1] for site in metrics], [row["num_examples"] for row in metrics.values()]

        def combine() -> None:
            if slots:
                slots.verify()  # the weights were checked as they were sent
            aggregate(self.layout, self._strategy, updates, counts, (weights, slots), after)

        try:
            await offload(self.layout.size * len(updates), combine)
        except InvalidArgument as error:
            raise _Halt("failed", Failure(f"Round {number}, after {self._plan.strategy[0]}: {error}")) from None
        return *after, metric_rows(number, "train", metrics)

    def _checkpoint(self, name: str, size: int, header: bytes = b"") -> Blob:
        if size <= MEMORY_BYTES // 4:
            return MemoryBlob(size)
        return StoredBlob.create(self.record.folder / name, size, header)

    async def _commit(self, rows: list[Row], files: dict[str, tuple[bytes, Blob]]) -> None:
        """Stores a round: its metrics, and for each file name a header and the bytes.

        The next round starts while this one is written. Nobody is told of a round until it is durable.
        """
        if self._committing:
            await self._committing
        if self._halt:
            raise self._halt
        self._note_new_nans(rows)
        self._progress = replace(self._progress.after(self._plan, rows), states=dict(self.states), data=dict(self.data))
        self._committing = asyncio.create_task(self._write(self._progress, rows, files))

    def _note_new_nans(self, rows: list[Row]) -> None:
        for name, site in undefined_metrics(rows):
            if site not in self._progress.undefined.get(name, ()):
                self.note(f'Round {rows[0]["round"]}: "{name}" is NaN at site "{site}", which its mean leaves out.')

    async def _write(self, progress: Progress, rows: list[Row], files: dict[str, tuple[bytes, Blob]]) -> None:
        def save() -> Files:
            return {name: blob.save(self.record.folder / name, header) for name, (header, blob) in files.items()}

        try:
            await self._store.commit(self.record, progress, rows, save)
            meters["rounds_total"] += 1
        except Exception as error:
            self.abandon(error)

    async def _collect(
        self, phase: Phase | None, number: int, sites: list[str], weights: Blob
    ) -> dict[str, tuple[Reply, Blob]]:
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._plan.round_timeout if phase and self._plan.round_timeout else None
        tally = Tally(dict.fromkeys(sites), self._plan.min_sites, deadline or math.inf)
        self.stage = stage = Stage(phase, number, weights, tally)
        self.stages.announce()
        try:
            while not self._halt:
                tally.failed |= {site: self.unfit[site] for site in self.unfit if tally.awaits(site)}
                if phase is None:
                    tally.answered = {site for site, reply in self.standing.items() if reply.kind == "ready"}
                verdict = tally.verdict(self.absences() if self._plan.min_sites else (), clock())
                if isinstance(verdict, Failure):
                    raise _Halt("failed", verdict)
                if verdict == "close":
                    if phase and (missing := tally.missing()):
                        self.note(f"Round {number}, {phase}: went on without {', '.join(missing)}.")
                    replies, stage.replies = stage.replies, {}
                    return replies
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await self._news.next()
            raise self._halt
        finally:
            tally.sites = []
            self.stages.announce()
