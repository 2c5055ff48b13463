"""The director's side of one site's `Work` call. The site's worker lives as long as the call."""

import asyncio
import math
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from legation_director.experiments.rounds import Failure
from legation_director.experiments.runner import Runner, Stage
from legation_shared.data.fingerprints import mismatch
from legation_shared.errors import Damaged, InvalidArgument, Unavailable
from legation_shared.experiments.aggregation import check_values
from legation_shared.experiments.blobs import Blob, offload
from legation_shared.experiments.job import (
    MAX_METRIC_NAME,
    MAX_METRICS,
    MAX_RESULT_BYTES,
    MAX_TEXT,
    ROW_KEYS,
    Phase,
    Reply,
    Task,
)
from legation_shared.experiments.parsing import check_id, parse
from legation_shared.wire.flow import Inflow, outflow
from legation_shared.wire.server import OpenCall

MAX_DEATHS = 5  # in a row

_DATA_REFUSALS = {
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
    def __init__(self, runner: Runner, site: str, inflow: Inflow, call: OpenCall) -> None:
        self._runner, self._site, self._inflow, self._call = runner, site, inflow, call
        self._stage: Stage | None = None  # while the site is at work on it
        self._ended = False

    def end(self) -> None:
        """Also stops the task in hand, at the site."""
        if not self._ended:
            self._ended = True
            self._runner.standing.pop(self._site, None)
            if self._stage and self._stage.tally.awaits(self._site):
                self._note_drop(self._stage)
            self._runner.notify()
            self._call.end(Unavailable("This task is no longer wanted."))

    def _note_drop(self, stage: Stage) -> None:
        stage.drops[self._site] += 1
        self._runner.note(
            f'Site "{self._site}", round {stage.round}, {stage.phase}: its connection was lost, or its approval '
            f"withdrawn ({stage.drops[self._site]} time(s) in this round). The task will be repeated."
        )

    async def converse(self) -> AsyncGenerator[bytes, None]:
        runner, site = self._runner, self._site
        proposal = await offload(len(runner.job.params), lambda: runner.proposal)
        async for message in outflow(proposal.fields()):
            yield message
        watching = asyncio.ensure_future(self._drop_late_work())
        try:
            reply = await self._reply()
            if reply.kind == "approved":
                self._stand(reply)
                async for message in outflow(vars(runner.job)):
                    yield message
                reply = await self._reply()
            if reply.kind == "ready":
                reply = self._with_data_checked(reply)
            if reply.kind != "ready":
                self._trouble(reply)
                return
            self._stand(reply)
            last_validated = None
            while True:
                while not ((stage := runner.stage) and stage.phase and stage.tally.awaits(site)):
                    await runner.stages.next()
                site_has_weights = stage.phase == "train" and last_validated == stage.round - 1
                last_validated = stage.round if stage.phase == "validate" else None
                state, keep = runner.states.get(site, ""), runner.needed_states(site)
                task = Task(stage.phase, stage.round, stage.weights.size, site_has_weights, state, keep)
                self._stage = stage
                async for message in outflow(vars(task), None if site_has_weights else stage.weights.pieces()):
                    yield message
                if not await self._hear(stage, stage.phase):
                    return
        except InvalidArgument as error:
            self._trouble(Reply("failed", text=str(error)))
        except ConnectionError:
            pass
        except (OSError, Damaged) as error:
            runner.abandon(error)
        finally:
            watching.cancel()

    def _with_data_checked(self, ready: Reply) -> Reply:
        """The reply, or a failure if the site's data is not known to be that of round 1."""
        began_with = self._runner.data.get(self._site, ready.text)
        if cause := mismatch(began_with, ready.text):
            return Reply("failed", text=_DATA_REFUSALS[cause])
        self._runner.data[self._site] = ready.text
        return ready

    async def _drop_late_work(self) -> None:
        while not self._stage or self._stage.tally.awaits(self._site):
            await self._runner.stages.next()
        self.end()

    def _stand(self, reply: Reply) -> None:
        self._runner.standing[self._site] = reply
        self._runner.notify()

    async def _reply(self) -> Reply:
        """The site's next answer. Until then, what it says of its waiting is passed on."""
        while (reply := await self._message()).kind in ("awaiting", "stalled"):
            if reply.kind == "stalled":
                self._runner.note(f'Site "{self._site}" ' + (f"waits: {reply.text}." if reply.text else "goes on."))
            self._stand(reply if reply.text else Reply("approved"))
        return reply

    async def _message(self) -> Reply:
        reply = parse(Reply, await self._inflow.value())
        texts: dict[str, Any] = {key: _storable(getattr(reply, key))[:MAX_TEXT] for key in ("text", "private")}
        reply = replace(reply, metrics={_storable(name): value for name, value in reply.metrics.items()}, **texts)
        if reply.output:
            self._runner.note(f'Site "{self._site}" printed:', _storable(reply.output)[-MAX_TEXT:])
        return reply

    async def _hear(self, stage: Stage, phase: Phase) -> bool:
        """Whether the worker can take another task."""
        reply = await self._reply()
        if reply.kind != "done":
            self._trouble(reply)
            return False
        content = await self._content(reply, phase, stage.weights)
        self._stage = None
        self._runner.accept(stage, self._site, reply, content)
        return True

    async def _content(self, reply: Reply, phase: Phase, weights: Blob) -> Blob:
        _check_metrics(reply.metrics, phase)
        if reply.state:
            check_id(reply.state)
        expected = weights.size if phase == "train" else 0
        if not (0 < reply.size <= MAX_RESULT_BYTES if phase == "run" else reply.size == expected):
            limit = f"at most {MAX_RESULT_BYTES:,}" if phase == "run" else f"{expected:,}"
            raise InvalidArgument(f"It returned {reply.size:,} bytes; expected {limit}.")
        content = self._runner.spool(reply.size)
        async for piece in self._inflow.pieces(reply.size):
            content.append(piece)
        if phase == "train":
            await offload(reply.size, lambda: check_values(self._runner.layout, content, weights))
        return content

    def _trouble(self, reply: Reply) -> None:
        runner, site, stage, self._stage = self._runner, self._site, self._stage, None
        when = "before round 1" if not runner.record.progress.round else "on starting again"
        where = f'Site "{site}", ' + (f"round {stage.round}, {stage.phase}" if stage else when)
        text = reply.text
        if reply.kind == "died":
            runner.deaths[site] = runner.deaths.get(site, 0) + 1
            if runner.deaths[site] < MAX_DEATHS:
                runner.note(f"{where}: the worker ended with {text}. Starting another.")
                return
            text = f"the worker died {runner.deaths[site]} times in a row, last with {text}."
        runner.refuse(stage, site, Failure(f"{where}: {text}", reply.private))


def _storable(text: str) -> str:
    """Without lone surrogates, as from a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _check_metrics(metrics: dict[str, float], phase: Phase) -> None:
    if len(metrics) > MAX_METRICS or any(len(name) > MAX_METRIC_NAME or name in ROW_KEYS for name in metrics):
        raise InvalidArgument(
            f"It returned {len(metrics)} metric(s); expected at most {MAX_METRICS}, with names of up to "
            f"{MAX_METRIC_NAME} characters, other than {', '.join(ROW_KEYS)}."
        )
    count = metrics.get("num_examples", math.nan)
    if phase != "run" and not (0 < count < 1e18 or (count == 0 and phase == "validate")):
        raise InvalidArgument(f"It has no examples (num_examples is {count:g}). Leave the site out with sites=[...].")
