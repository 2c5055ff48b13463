"""Keeps one assignment going for each experiment that the director lists."""

import asyncio
import logging
import shutil
from collections.abc import Iterable
from typing import Any

import grpc

from legation_envoy.experiments.approvals import Approvals
from legation_envoy.experiments.assignment import Assignment, Premises
from legation_shared.errors import NotFound
from legation_shared.experiments.parsing import check_id
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE

log = logging.getLogger("legation")


class Assignments:
    def __init__(self, premises: Premises) -> None:
        self._premises = premises
        self._tasks: dict[tuple[str, Any], asyncio.Task[None]] = {}

    def follow(self, experiments: Iterable[str], channel: Any) -> None:
        ids = set(map(check_id, experiments))
        self._keep_only({(key, channel) for key in ids})
        for key in ids:
            if (key, channel) not in self._tasks:
                self._tasks[key, channel] = asyncio.create_task(self._persevere(key, channel))
        folder = self._premises.folder
        for path in (*folder.glob("states/*"), *Approvals(folder).requests.glob("[0-9a-f]*")):
            if path.name not in ids:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def _keep_only(self, wanted: set[tuple[str, Any]]) -> list["asyncio.Task[None]"]:
        dropped = [self._tasks.pop(key) for key in self._tasks.keys() - wanted]
        for task in dropped:
            task.cancel()
        return dropped

    async def stop(self) -> None:
        await asyncio.gather(*self._keep_only(set()), return_exceptions=True)

    async def _persevere(self, key: str, channel: Any) -> None:
        while True:
            try:
                call, pause = rpc.start_call(channel, EXPERIMENT_SERVICE, "Work"), 0.05
            except grpc.aio.UsageError:
                return  # the channel has closed; the next briefing brings another
            try:
                await Assignment(key, call, self._premises).run()
            except grpc.RpcError as error:
                if isinstance(rpc.translate(error, "The director"), NotFound):
                    return
                pause = 0.5
            except (ConnectionError, asyncio.InvalidStateError):
                pass
            except Exception:
                log.exception("Experiment %s met an unexpected error here. Trying again.", key)
                pause = 5
            finally:
                call.cancel()
            await asyncio.sleep(pause)
