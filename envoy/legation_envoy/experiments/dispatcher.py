"""Keeps one assignment going for each experiment that the director lists."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import grpc

from legation_envoy.experiments.assignment import Assignment
from legation_envoy.experiments.holdings import Holdings
from legation_envoy.experiments.resources import SiteResources
from legation_envoy.policy.approvals import Approvals
from legation_envoy.policy.requests import Requests
from legation_protos.v1.director_pb2 import Briefing
from legation_protos.v1.experiments_pb2 import ExperimentIds
from legation_shared.errors import LegationError, Unavailable
from legation_shared.experiments.job import check_id
from legation_shared.retrying import keep_trying
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE

log = logging.getLogger("legation")

_PAUSE_SECONDS = 0.05
_MAX_OUTCOME_TEXT = 20  # it is the director's word, and goes into the audit log


class Dispatcher:
    def __init__(self, resources: SiteResources) -> None:
        self._resources = resources
        self._tasks: dict[tuple[str, Any], asyncio.Task[None]] = {}
        self._tidying: asyncio.Task[None] | None = None
        self._tidied_for: object = None
        self._recorded: set[str] = set()  # the experiments whose end is in the audit log

    def follow(self, briefing: Briefing, channel: Any) -> None:
        ids = set(map(check_id, briefing.experiments))
        self._keep_only({(key, channel) for key in ids})
        for key in ids:
            if (key, channel) not in self._tasks:
                self._tasks[key, channel] = asyncio.create_task(self._persevere(key, channel))
        for key in self._resources.models.keys() - ids:
            del self._resources.models[key]
        Requests(self._resources.folder).keep_only(ids)
        revocations = dict(briefing.revocations)
        news = ids, revocations, briefing.deletions, channel
        if news != self._tidied_for:
            self._tidied_for = news
            self._tidying = asyncio.create_task(self._tidy(ids, revocations, channel, self._tidying))

    async def _tidy(self, under_way: set[str], revocations: dict[str, int], channel: Any, earlier: Any) -> None:
        """Removes revoked users' approvals, old files, and the states of experiments that the director has deleted.

        It also records how experiments have ended. One that the director merely does not list may come back, as
        after a restore from a backup.
        """
        if earlier:
            await earlier
        folder = self._resources.folder
        self._recorded -= under_way
        try:
            if revocations:
                await asyncio.to_thread(Approvals(folder).end_revoked, revocations)
            await self._resources.deliveries.tidy()
            holdings = Holdings(folder)
            if held := holdings.ids() - under_way:
                fates = await rpc.start_call(channel, EXPERIMENT_SERVICE, "Fates", ExperimentIds(ids=held))
                deleted = held.intersection(fates.deleted)
                outcomes = dict.fromkeys(deleted, "deleted")
                outcomes |= {key: fates.outcomes[key][:_MAX_OUTCOME_TEXT] for key in held.intersection(fates.outcomes)}
                unseen = {key: outcome for key, outcome in outcomes.items() if key not in self._recorded}
                await asyncio.to_thread(holdings.record_outcomes, unseen)
                self._recorded = set(outcomes)
                await asyncio.to_thread(holdings.drop_states, deleted)
        except (grpc.RpcError, grpc.aio.UsageError, asyncio.CancelledError):
            pass  # the link has closed, and the next one tries again
        except (OSError, LegationError) as error:
            log.error("Tidying up after deleted experiments and revoked users failed: %s", error)

    def _keep_only(self, wanted: set[tuple[str, Any]]) -> list["asyncio.Task[None]"]:
        dropped = [self._tasks.pop(key) for key in self._tasks.keys() - wanted]
        for task in dropped:
            task.cancel()
        return dropped

    async def stop(self) -> None:
        await asyncio.gather(*self._keep_only(set()), return_exceptions=True)

    async def _persevere(self, key: str, channel: Any) -> None:
        """Takes part again and again, even if the director says no: it may be resumed before the next briefing."""
        with suppress(grpc.aio.UsageError):  # the channel has closed; the next briefing brings another
            while True:
                await keep_trying(lambda: self._take_part(key, channel))
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _take_part(self, key: str, channel: Any) -> None:
        call = rpc.start_call(channel, EXPERIMENT_SERVICE, "Work")
        try:
            await Assignment(key, call, channel, self._resources).run()
        except grpc.RpcError as error:
            raise Unavailable(str(error)) from None
        except (ConnectionError, asyncio.InvalidStateError):
            pass
        finally:
            call.cancel()
        if await call.code() == grpc.StatusCode.NOT_FOUND:
            raise Unavailable("The director has no part for this site.")
