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
from legation_shared.identity.home import Home, Identity
from legation_shared.identity.principal import DIRECTOR
from legation_shared.service import first_of
from legation_shared.wire import rpc
from legation_shared.wire.director_client import DIRECTOR_SERVICE

log = logging.getLogger("legation")


class DirectorLink:
    def __init__(
        self,
        home: Home,
        identity: Identity,
        catalogue: Catalogue,
        address: str,
        on_briefing: Callable[[pb.Briefing, Any], None],
    ) -> None:
        """`address` is the data service's. `on_briefing` also gets the channel that the briefing came on."""
        self._home, self._identity, self._catalogue = home, identity, catalogue
        self._on_briefing = on_briefing
        self._own = pb.SiteReport(instance=secrets.token_hex(16), address=address)
        self._pause, self._complained = 0.0, False

    async def keep_attached(self) -> None:
        """Reconnects for ever. Raises only when the director refuses this envoy."""
        while True:
            try:
                await self._attach(self._home.director_address(self._identity))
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

    async def _attach(self, address: str) -> None:
        async with rpc.dial(self._identity, address, DIRECTOR, aio=True) as channel:
            call = rpc.start_call(channel, DIRECTOR_SERVICE, "Attach")
            try:
                await first_of(self._listen(call, channel, address), self._report(call))
            except grpc.RpcError as error:
                raise rpc.translate(error, f"The director at {address}") from None

    async def _listen(self, call: Any, channel: Any, address: str) -> None:
        attached = False
        async for briefing in call:
            if not attached:
                log.info('Site "%s" is online at the director, %s.', self._identity.name, address)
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
