"""Keeps one assignment going for each experiment that the director lists."""

import asyncio
import logging
import shutil
from typing import Any

import grpc

from legation_envoy.experiments.assignment import Assignment, SiteResources
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.requests import Requests
from legation_protos.v1.director_pb2 import Briefing
from legation_protos.v1.experiments_pb2 import ExperimentIds
from legation_shared.errors import LegationError, NotFound
from legation_shared.experiments.parsing import ID_PATTERN, check_id
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE

log = logging.getLogger("legation")


class Dispatcher:
    def __init__(self, resources: SiteResources) -> None:
        self._resources = resources
        self._tasks: dict[tuple[str, Any], asyncio.Task[None]] = {}
        self._tidying: asyncio.Task[None] | None = None
        self._tidied_for: object = None

    def follow(self, briefing: Briefing, channel: Any) -> None:
        ids = set(map(check_id, briefing.experiments))
        self._keep_only({(key, channel) for key in ids})
        for key in ids:
            if (key, channel) not in self._tasks:
                self._tasks[key, channel] = asyncio.create_task(self._persevere(key, channel))
        Requests(self._resources.folder).keep_only(ids)
        revocations = dict(briefing.revocations)
        if (ids, revocations, channel) != self._tidied_for:
            self._tidied_for = ids, revocations, channel
            self._tidying = asyncio.create_task(self._tidy(ids, revocations, channel, self._tidying))

    async def _tidy(self, under_way: set[str], revocations: dict[str, int], channel: Any, earlier: Any) -> None:
        """Removes revoked users' approvals, and the states of experiments that the director knows to have ended.

        One that it merely does not list may come back, as after a restore from a backup.
        """
        if earlier:
            await earlier
        folder = self._resources.folder
        try:
            if revocations:
                await asyncio.to_thread(Approvals(folder).end_revoked, revocations)
            if held := {path.name for path in folder.glob(f"states/{ID_PATTERN}")} - under_way:
                ended = await rpc.start_call(channel, EXPERIMENT_SERVICE, "Ended", ExperimentIds(ids=held))
                for key in held.intersection(ended.ids):
                    await asyncio.to_thread(shutil.rmtree, folder / "states" / key)
        except (grpc.RpcError, grpc.aio.UsageError, asyncio.CancelledError):
            pass  # the link has closed, and the next one tries again
        except (OSError, LegationError) as error:
            log.error("Tidying up after ended experiments and revoked users failed: %s", error)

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
                await Assignment(key, call, self._resources).run()
            except grpc.RpcError as error:
                if isinstance(rpc.translate(error, "The director"), NotFound):
                    return
                pause = 0.5
            except (ConnectionError, asyncio.InvalidStateError):
                pass
            finally:
                call.cancel()
            await asyncio.sleep(pause)
