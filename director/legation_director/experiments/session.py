"""The director's side of one site's `Work` call. The site's worker lives as long as the call."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Iterable

from legation_director.experiments.driver import Driver
from legation_director.experiments.exchange import Answer, Ask, Failure, exactly
from legation_director.experiments.stage import SiteStatus, Stage
from legation_director.experiments.transfers import Downloads, Upload
from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.data.fingerprints import mismatch
from legation_shared.errors import Damaged, InvalidArgument, Unavailable
from legation_shared.experiments.aggregation import check_values
from legation_shared.experiments.blobs import Blob, JoinedBlob, offload
from legation_shared.experiments.changes import (
    encode_controls,
    receive_controls,
    returns_as_changes,
    travels_as_changes,
)
from legation_shared.experiments.job import MAX_TEXT, check_id
from legation_shared.experiments.metrics import check_examples, check_metrics
from legation_shared.experiments.secure.rules import STEPS
from legation_shared.experiments.weights import Layout
from legation_shared.wire.flow import Inflow, outflow
from legation_shared.wire.server import OpenCall

MAX_DEATHS = 5  # in a row
LEAST_START_SECONDS = 15  # however short the round_timeout, a worker has this long to import its code

_MAX_STATUS = 200  # characters

DATA_REFUSALS = {
    "data": "Its data has changed since round 1. Submit again from exp.weights().",
    "home": (
        "It has a new home, without the key that its data was fingerprinted with and without any site.state, so the "
        "experiment cannot go on exactly. Its data may well be the same. Submit again from exp.weights()."
    ),
    "either": (
        "Its data has changed since round 1, or it has a new home and so another key for its fingerprints. Submit "
        "again from exp.weights()."
    ),
}


class Session:
    def __init__(self, driver: Driver, site: str, inflow: Inflow, call: OpenCall) -> None:
        self._driver, self._site, self._inflow, self._call = driver, site, inflow, call
        self._stage: Stage | None = None  # while the site is at work on it
        self._has_place = False
        self._is_ready = False
        self._ended = False

    def end(self) -> None:
        """Ends the call, which also stops the task in hand at the site."""
        if not self._ended:
            self._ended = True
            if self._stage and self._stage.tally.awaits(self._site) and not self._driver.queued:
                self._note_drop(self._stage)
            self._driver.set_status(self._site, None)
            self._call.end(Unavailable("This task is no longer wanted."))

    def _note_drop(self, stage: Stage) -> None:
        stage.drops[self._site] += 1
        self._driver.note(
            f"{self._where()}: its connection was lost, or its approval withdrawn ({stage.drops[self._site]} time(s) "
            "in this round). The task will be repeated."
        )

    async def converse(self) -> AsyncGenerator[bytes, None]:
        """Yields what is sent to the site."""
        driver, job = self._driver, self._driver.job
        watching = asyncio.ensure_future(self._drop_unwanted_work())
        try:
            if self._site in driver.failed_to_start:
                await self._next_task()
            proposal = await offload(len(job.params), lambda: driver.proposal)
            for message in outflow(proposal.to_message(), [proposal.job.params]):
                yield message
            if not await self._expect("approved"):
                return
            driver.set_status(self._site, SiteStatus("busy"))
            while driver.queued:
                await driver.stages.next()
            self._has_place = True
            for message in outflow(job.to_message(), [job.params]):
                yield message
            if not await self._until_ready():
                return
            validated = None
            while True:
                self._stage = stage = await self._next_task()
                earlier = stage.uploads.get(self._site)
                held = await asyncio.to_thread(earlier.digests) if earlier else []
                for message in self._task(stage.ask, validated, held):
                    yield message
                if not await self._take_answer(stage, earlier):
                    return
                if stage.ask.operation not in ("rank", *STEPS):
                    validated = stage.ask.round if stage.ask.operation == "validate" else None
                del stage, earlier
        except InvalidArgument as error:
            self._fail(pb.Failure(text=str(error)))
        except ConnectionError:
            pass
        except (OSError, Damaged) as error:
            driver.abandon(error)
        finally:
            watching.cancel()

    async def _next_task(self) -> Stage:
        while not ((stage := self._driver.stage) and stage.is_task and stage.tally.awaits(self._site)):
            await self._driver.stages.next()
        return stage

    def _task(self, ask: Ask, validated: int | None, held: list[bytes]) -> Iterable[bytes]:
        """The messages of a task. A worker keeps the weights of the round that it `validated`, so they are not sent."""
        task = self._driver.task_for(ask, self._site)
        task.reuse = ask.operation == "train" and validated == ask.round - 1
        task.held.extend(held)
        if not travels_as_changes(self._driver.job, ask.operation):
            parts = ask.common[1:] if task.reuse else ask.common
            return outflow(task, JoinedBlob(parts).chunks())
        weights = () if task.reuse else self._downloads.messages(ask.common[0])
        controls = map(encode_controls, JoinedBlob(ask.common[1:]).chunks())
        return outflow(task, itertools.chain(weights, controls))

    async def _drop_unwanted_work(self) -> None:
        while self._is_wanted():
            await self._driver.stages.next()
        self.end()

    def _is_wanted(self) -> bool:
        if self._driver.has_ended or (self._has_place and self._driver.queued):
            return False
        return not self._stage or self._stage.tally.awaits(self._site)

    async def _until_ready(self) -> bool:
        """Waits for the site's worker. Returns whether it is ready, with the data that it had in round 1."""
        driver, site = self._driver, self._site
        timeout = driver.record.plan.round_timeout
        seconds = timeout and max(timeout, LEAST_START_SECONDS)
        try:
            reply = await self._expect("ready", seconds)
        except TimeoutError:
            self._fail(pb.Failure(text=f"Its worker was not ready after {seconds:g} seconds. Raise round_timeout."))
            return False
        if reply is None:
            return False
        if cause := mismatch(driver.data.get(site, reply.ready), reply.ready):
            self._fail(pb.Failure(text=DATA_REFUSALS[cause], final=True))
            return False
        driver.data[site] = reply.ready
        self._is_ready = True
        self._downloads = Downloads(driver.job, driver.versions, reply.held)
        driver.failed_to_start.discard(site)
        driver.set_status(site, SiteStatus("ready"))
        return True

    async def _expect(self, wanted: str, seconds: float | None = None) -> pb.Reply | None:
        """The site's next reply, or None if it has failed. What it says of its waiting is passed on.

        `seconds` holds only while the site has given no reason to wait.
        """
        has_reason = False
        while True:
            async with asyncio.timeout(None if has_reason else seconds):
                reply = await self._inflow.message(pb.Reply)
            if reply.output:
                self._driver.note(f'Site "{self._site}" printed:', reply.output[-MAX_TEXT:])
            kind = reply.WhichOneof("kind")
            if kind == wanted:
                return reply
            if kind == "failure":
                self._fail(reply.failure, reply.withheld)
                return None
            if kind == "died":
                self._count_death(reply.died[:MAX_TEXT], reply.withheld)
                return None
            if kind not in ("awaiting", "stalled", "progress"):
                raise InvalidArgument(f"It replied with {kind}; expected {wanted}.")
            text = getattr(reply, kind)[:_MAX_STATUS]
            has_reason = bool(text)
            self._pass_on(kind, text)

    def _pass_on(self, kind: str, text: str) -> None:
        if kind == "stalled":
            self._driver.note(f'Site "{self._site}" ' + (f"waits: {text}." if text else "goes on."))
        if kind == "awaiting":
            status = SiteStatus("awaiting", text)
        elif kind == "stalled" and text:
            status = SiteStatus("stalled", text)
        else:
            status = SiteStatus("ready" if self._is_ready else "busy", text)
        self._driver.set_status(self._site, status)

    async def _take_answer(self, stage: Stage, earlier: Upload | None) -> bool:
        """Receives and checks an answer, and hands it to the driver. Returns whether the worker can go on."""
        reply = await self._expect("answer")
        if reply is None:
            return False
        ask, answer = stage.ask, reply.answer
        check_metrics(answer.metrics)
        if not ask.is_masked:
            check_examples(ask.operation, answer.examples)
        if answer.state:
            check_id(answer.state)
        is_lost = answer.is_lost and ask.operation in STEPS
        expected = 0 if is_lost else len(ask.answer)
        if len(answer.sizes) != expected:
            raise InvalidArgument(f"It returned {len(answer.sizes)} part(s); expected {expected}.")
        parts = [await self._part(stage, at, size, earlier) for at, size in enumerate(answer.sizes)]
        self._stage = None
        self._driver.statuses[self._site] = SiteStatus("ready")
        self._driver.accept(stage, self._site, Answer(parts, answer.examples, answer.metrics, is_lost), answer.state)
        return True

    async def _part(self, stage: Stage, at: int, size: int, earlier: Upload | None) -> Blob:
        ask, job = stage.ask, self._driver.job
        expected = ask.answer[at]
        sizes = exactly(expected.size) if isinstance(expected, Layout) else expected
        if size not in sizes:
            wanted = f"at most {sizes[-1]:,}" if len(sizes) > 1 else f"{sizes[0]:,}"
            raise InvalidArgument(f"It returned {size:,} bytes; expected {wanted}.")
        part = self._driver.spool(size)
        is_change = returns_as_changes(job, ask.operation)
        if is_change and at == 0:
            stage.uploads[self._site] = upload = Upload(part)
            await upload.receive(job, self._inflow, ask.common[0], earlier)
            return part
        pieces = receive_controls(job, self._inflow, size) if is_change else self._inflow.pieces(size)
        async for piece in pieces:
            part.append(piece)
        if isinstance(expected, Layout):
            await offload(size, lambda: check_values(expected, part, ask.common[at]))
        return part

    def _where(self) -> str:
        if self._stage:
            return f'Site "{self._site}", round {self._stage.ask.round}, {self._stage.ask.operation}'
        when = "on starting again" if self._driver.record.progress.round else "before round 1"
        return f'Site "{self._site}", {when}'

    def _count_death(self, cause: str, withheld: str) -> None:
        deaths = self._driver.deaths[self._site] = self._driver.deaths.get(self._site, 0) + 1
        if deaths >= MAX_DEATHS:
            self._fail(pb.Failure(text=f"the worker died {deaths} times in a row, last with {cause}."), withheld)
            return
        self._driver.note(f"{self._where()}: the worker ended with {cause}. Starting another.")
        self._stage = None

    def _fail(self, failure: pb.Failure, withheld: str = "") -> None:
        told = Failure(f"{self._where()}: {failure.text[:MAX_TEXT]}", failure.private[:MAX_TEXT], withheld[:32])
        is_stale = self._stage is not None and self._stage is not self._driver.stage
        self._stage = None
        if not self._is_ready:
            self._driver.failed_to_start.add(self._site)
        if is_stale:
            self._driver.note(told.text, told.private)
        else:
            self._driver.refuse(self._site, told, failure.final)
