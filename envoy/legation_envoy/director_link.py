"""The envoy's standing connection to the director. The envoy always dials; it is never dialled."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from legation_envoy.catalogue import Catalogue
from legation_protos.v1 import director_pb2 as pb
from legation_shared.errors import Conflict, Unavailable
from legation_shared.identity.credentials import Credentials
from legation_shared.identity.principal import DIRECTOR
from legation_shared.monitoring import meters
from legation_shared.waiting import first_of
from legation_shared.wire import rpc
from legation_shared.wire.director_client import DIRECTOR_SERVICE

log = logging.getLogger("legation")


class DirectorLink:
    def __init__(
        self,
        credentials: Credentials,
        catalogue: Catalogue,
        address: str,
        on_briefing: Callable[[pb.Briefing, Any], None],
        on_loss: Callable[[], None],
    ) -> None:
        """`address` is the data service's. `on_briefing` also gets the channel that the briefing came on."""
        self._credentials, self._catalogue = credentials, catalogue
        self._on_briefing, self._on_loss = on_briefing, on_loss
        self._own = pb.SiteReport(instance=secrets.token_hex(16), address=address)
        self._pause, self._complained = 0.0, False

    async def keep_attached(self) -> None:
        """Reconnects for ever. Raises only when the director refuses this envoy."""
        while True:
            try:
                await self._attach()
            except Unavailable as error:
                if not self._complained:
                    log.warning("%s Trying again until it answers.", error)
                self._complained = True
            except Conflict as refusal:  # names stay at the site, so only here can the operator be shown them
                meanings = self._catalogue.meanings.items()
                own = [
                    meaning.line(key) for key, meaning in meanings if f'other "{key}"' in str(refusal) and meaning.shown
                ]
                raise Conflict("\nThis site has:\n  ".join([str(refusal), *own])) from None
            self._pause = min(self._pause * 1.5 + 0.02, 1)
            await asyncio.sleep(self._pause)

    def dial(self) -> Any:
        return rpc.dial(self._credentials.identity, self._credentials.director_address(), DIRECTOR, aio=True)

    async def _renew(self, channel: Any) -> None:
        while True:
            if self._credentials.due:
                reply = await rpc.start_call(channel, DIRECTOR_SERVICE, "Renew", self._credentials.renewal_request())
                self._credentials.renewed(reply.pem)
                log.info("Renewed this site's certificate.")
            await asyncio.sleep(1)

    async def _attach(self) -> None:
        address = self._credentials.director_address()
        self._credentials.check()
        async with self.dial() as channel:
            call = rpc.start_call(channel, DIRECTOR_SERVICE, "Attach")
            try:
                await first_of(self._listen(call, channel, address), self._report(call), self._renew(channel))
            except grpc.RpcError as error:
                raise rpc.translate(error, f"The director at {address}") from None
            finally:
                self._on_loss()
                meters["director_connected"] = 0

    async def _listen(self, call: Any, channel: Any, address: str) -> None:
        attached = False
        async for briefing in call:
            if not attached:
                log.info('Site "%s" is online at the director, %s.', self._catalogue.site, address)
                meters["director_connected"] = 1
                self._pause, self._complained, attached = 0, False, True
            self._on_briefing(briefing, channel)

    async def _report(self, call: Any) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the listening side learns why
            while True:
                changed = self._catalogue.changes.mark()
                report = self._catalogue.report()
                report.MergeFrom(self._own)
                await call.write(report)
                await changed.wait()
        await asyncio.Future()
