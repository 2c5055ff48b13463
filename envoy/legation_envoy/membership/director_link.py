"""The envoy's standing connection to the director. The envoy always dials; it is never dialled."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from legation_envoy.serving.collection import Collections
from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import Conflict, Unavailable
from legation_shared.identity.credentials import Credentials
from legation_shared.identity.principal import DIRECTOR
from legation_shared.monitoring import meters
from legation_shared.retrying import keep_trying
from legation_shared.waiting import first_of
from legation_shared.wire import rpc
from legation_shared.wire.director_client import DIRECTOR_SERVICE

log = logging.getLogger("legation")

_HEARTBEAT_SECONDS = 3
_RENEWAL_POLL_SECONDS = 1


class DirectorLink:
    def __init__(
        self,
        credentials: Credentials,
        collections: Collections,
        address: str,
        on_briefing: Callable[[pb.Briefing, Any], None],
        on_loss: Callable[[], None],
    ) -> None:
        """`address` is the data service's. `on_briefing` also gets a channel for bulk data."""
        self._credentials, self._collections = credentials, collections
        self._on_briefing, self._on_loss = on_briefing, on_loss
        self._own = pb.SiteReport(instance=secrets.token_hex(16), address=address)
        self._was_attached = False
        self._refused: dict[str, str] = {}

    async def keep_attached(self) -> None:
        """Reconnects for ever. Raises only when the director refuses this envoy."""

        def complain(error: Unavailable, is_first: bool) -> None:
            if is_first:
                log.warning("%s Trying again until it answers.", error)

        try:
            while True:
                await keep_trying(self._attach, complain)
        except Conflict as refusal:
            raise Conflict(self._explained(str(refusal))) from None

    def _explained(self, refusal: str, only: str | None = None) -> str:
        """Adds this site's own names. They stay at the site, so only here can the operator be shown them."""
        own = [
            vocabulary.line
            for collection in self._collections.all
            if collection.is_loaded and only in (None, collection.name)
            for key, vocabulary in collection.catalogue.vocabularies.items()
            if vocabulary.line and f'other "{key}"' in refusal
        ]
        return "\nThis site has:\n  ".join([refusal, *dict.fromkeys(own)])

    def dial(self, patient: bool = True) -> Any:
        credentials = self._credentials
        return rpc.dial(credentials.identity, credentials.director_address(), DIRECTOR, aio=True, patient=patient)

    async def _renew(self, channel: Any) -> None:
        while True:
            if self._credentials.due:
                reply = await rpc.start_call(channel, DIRECTOR_SERVICE, "Renew", self._credentials.renewal_request())
                try:
                    self._credentials.renewed(reply.pem)
                    log.info("Renewed this site's certificate.")
                except OSError as error:
                    log.error("This site's renewed certificate could not be stored: %s", error)
            await asyncio.sleep(_RENEWAL_POLL_SECONDS)

    async def _attach(self) -> None:
        """Returns when a link that worked is lost, and raises if none can be made."""
        self._was_attached = False
        address = self._credentials.director_address()
        self._credentials.check()
        # Heartbeats have a connection of their own, so that none waits behind a model on a slow link.
        async with self.dial(patient=False) as channel, self.dial() as bulk:
            call = rpc.start_call(channel, DIRECTOR_SERVICE, "Attach")
            try:
                await first_of(self._listen(call, bulk, address), self._report(call), self._renew(channel))
            except grpc.RpcError as error:
                failure = rpc.translate(error, f"The director at {address}")
                if not (self._was_attached and isinstance(failure, Unavailable)):
                    raise failure from None
                log.warning("The link to the director was lost. %s", failure)
            finally:
                self._on_loss()
                meters["director_connected"] = 0

    async def _listen(self, call: Any, channel: Any, address: str) -> None:
        async for briefing in call:
            if not self._was_attached:
                log.info('Site "%s" is online at the director, %s.', self._collections.site, address)
                meters["director_connected"] = 1
                self._was_attached = True
            for name, refusal in briefing.refused.items():
                if self._refused.get(name) != refusal:
                    log.error('The director refuses the collection "%s". %s', name, self._explained(refusal, name))
            self._refused = dict(briefing.refused)
            self._on_briefing(briefing, channel)

    async def _report(self, call: Any) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the listening side learns why
            while True:
                changed = self._collections.changes.mark()
                report = pb.SiteReport(collections=self._collections.reports())
                report.MergeFrom(self._own)
                await call.write(report)
                while not await _is_set_within(changed, _HEARTBEAT_SECONDS):
                    await call.write(pb.SiteReport())
        await asyncio.Future()


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
