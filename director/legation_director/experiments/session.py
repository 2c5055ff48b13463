"""The director's side of one site's `Work` call. The site's worker lives as long as the call."""

import asyncio
import math
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from legation_director.experiments.aggregation import check_values
from legation_director.experiments.blobs import Blob, offload
from legation_director.experiments.rounds import Failure
from legation_director.experiments.runner import Runner, Stage
from legation_shared.errors import InvalidArgument, Unavailable
from legation_shared.experiments.messages import (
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
            self._runner.notify()
            self._call.end(Unavailable("This task is no longer wanted."))

    async def converse(self) -> AsyncGenerator[bytes, None]:
        runner, site = self._runner, self._site
        async for message in outflow(vars(runner.job)):
            yield message
        watching = asyncio.ensure_future(self._drop_late_work())
        try:
            while (reply := await self._reply()).kind == "awaiting":
                self._stand(reply)
            if reply.kind == "ready" and runner.data.setdefault(site, reply.text[:MAX_TEXT]) != reply.text:
                reply = Reply("failed", text="Its data has changed since round 1. Submit again from exp.weights().")
            if reply.kind != "ready":
                self._trouble(reply)
                return
            self._stand(reply)
            held = None
            while True:
                while not ((stage := runner.stage) and stage.phase and stage.tally.awaits(site)):
                    await runner.stages.next()
                # After validating, a site already holds the weights that the next round starts from.
                reuse, held = held == stage.round - 1, stage.round if stage.phase == "validate" else None
                reuse &= stage.phase == "train"
                state, keep = runner.states.get(site, ""), runner.needed_states(site)
                task, self._stage = Task(stage.phase, stage.round, stage.weights.size, reuse, state, keep), stage
                async for message in outflow(vars(task), None if reuse else stage.weights.pieces()):
                    yield message
                if not await self._hear(stage, stage.phase):
                    return
        except InvalidArgument as error:
            self._trouble(Reply("failed", text=str(error)))
        except ConnectionError:
            pass
        except OSError as error:
            runner.abandon(error)
        finally:
            watching.cancel()

    async def _drop_late_work(self) -> None:
        while not self._stage or self._stage.tally.awaits(self._site):
            await self._runner.stages.next()
        self.end()

    def _stand(self, reply: Reply) -> None:
        self._runner.standing[self._site] = reply
        self._runner.notify()

    async def _reply(self) -> Reply:
        reply = parse(Reply, await self._inflow.value())
        texts: dict[str, Any] = {key: _storable(getattr(reply, key)) for key in ("text", "private", "output")}
        reply = replace(reply, metrics={_storable(name): value for name, value in reply.metrics.items()}, **texts)
        if reply.output:
            self._runner.note(f'Site "{self._site}" printed:', reply.output[-MAX_TEXT:])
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
        text = reply.text[:MAX_TEXT]
        if reply.kind == "died":
            runner.deaths[site] = runner.deaths.get(site, 0) + 1
            if runner.deaths[site] < MAX_DEATHS:
                runner.note(f"{where}: the worker ended with {text}. Starting another.")
                return
            text = f"the worker died {runner.deaths[site]} times in a row, last with {text}."
        runner.refuse(stage, site, Failure(f"{where}: {text}", reply.private[:MAX_TEXT]))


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
