"""Takes one experiment through its rounds."""

import asyncio
import logging
import math
import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from legation_director.experiments.aggregation import aggregate, slots_size
from legation_director.experiments.blobs import Blob, FileBlob, MemoryBlob, offload
from legation_director.experiments.rounds import Failure, Progress, Row, Tally, metric_rows
from legation_director.experiments.store import Record, Store
from legation_director.experiments.strategies import build_strategy
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.messages import Job, Outcome, Phase, Reply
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


class _Halt(Exception):
    def __init__(self, outcome: Outcome, failure: Failure | None = None) -> None:
        self.outcome, self.failure = outcome, failure


class Runner:
    """Sites' sessions take their tasks from `stage`, and hand their replies to `accept` and `refuse`."""

    def __init__(self, record: Record, job: Job, store: Store, online: Collection[str]) -> None:
        self.record, self.job, self.layout = record, job, Layout(job.tensors)
        self._store, self._online, self._plan = store, online, record.plan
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
        self._stop(_Halt("failed", Failure(text)))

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
            if site in self.standing and self.standing[site].kind == "awaiting":
                found[site] = f"approval of {self.standing[site].text}"
            elif site not in self._online:
                found[site] = "offline"
        return found

    def status(self) -> str:
        if self.stage and self.stage.phase and self._plan.min_sites:
            return "running"
        if set(self.absences().values()) - {"offline"}:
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
        self.note(f"The experiment has ended: {halt.outcome}.")
        await self._store.end(self.record, halt.outcome, halt.failure)
        log.info('Experiment "%s" has ended: %s.', self.record.name, halt.outcome)

    async def _rounds(self) -> None:
        record, plan, done = self.record, self._plan, self.record.progress.round
        if done == plan.rounds:
            return
        record.sweep()
        weights: Blob = record.weights(done)
        slots: Blob | None = FileBlob.open(record.slots_file(done)) if done and self._strategy.slots else None
        await self._collect(None, done + 1, plan.sites, weights)
        if "run" in self.job.functions:
            results = await self._collect("run", 1, plan.sites, weights)
            await self._commit(
                [], [partial(blob.save, record.result_file(site)) for site, (_, blob) in results.items()]
            )
            return
        for number in range(done + 1, plan.rounds + 1):
            weights, slots, rows = await self._train(number, weights, slots)
            if "validate" in self.job.functions:
                scores = await self._collect("validate", number, plan.sites, weights)
                rows += metric_rows(number, "validate", {site: reply.metrics for site, (reply, _) in scores.items()})
            saves = [partial(weights.save, record.weights_file(number), self._header)]
            await self._commit(rows, saves + [partial(slots.save, record.slots_file(number))] * bool(slots.size))

    async def _train(self, number: int, weights: Blob, slots: Blob | None) -> tuple[Blob, Blob, list[Row]]:
        replies = await self._collect("train", number, self._plan.sampled(number), weights)
        metrics = {site: replies[site][0].metrics for site in sorted(replies)}
        after = (
            self._checkpoint(self.record.weights_file(number), self.layout.size, self._header),
            self._checkpoint(self.record.slots_file(number), slots_size(self.layout, self._strategy)),
        )
        updates, counts = [replies[site][1] for site in metrics], [row["num_examples"] for row in metrics.values()]
        try:
            work = partial(aggregate, self.layout, self._strategy, updates, counts, (weights, slots), after)
            await offload(self.layout.size * len(updates), work)
        except InvalidArgument as error:
            raise _Halt("failed", Failure(f"Round {number}, after {self._plan.strategy[0]}: {error}")) from None
        return *after, metric_rows(number, "train", metrics)

    def _checkpoint(self, path: Path, size: int, header: bytes = b"") -> Blob:
        return MemoryBlob(size) if size <= MEMORY_BYTES // 4 else FileBlob.create(path, size, header)

    async def _commit(self, rows: list[Row], saves: list[partial[None]]) -> None:
        """The next round starts while this one is written. Nobody is told of a round until it is durable."""
        if self._committing:
            await self._committing
        if self._halt:
            raise self._halt
        self._progress = replace(self._progress.after(self._plan, rows, self.states), data=dict(self.data))
        self._committing = asyncio.create_task(self._write(self._progress, rows, lambda: _each(saves)))

    async def _write(self, progress: Progress, rows: list[Row], save: Callable[[], None]) -> None:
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


def _each(saves: list[partial[None]]) -> None:
    for save in saves:
        save()
