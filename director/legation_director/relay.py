"""Joins a user's call to a site's. What passes is TLS between those two, which the director cannot read."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from legation_shared.audit import Audit
from legation_shared.errors import NotFound, Unavailable
from legation_shared.identity.certificates import Caller
from legation_shared.monitoring import meters
from legation_shared.quota import Quota
from legation_shared.wire.server import OpenCall, allow, current_call

MAX_TUNNELS = 1024  # for each user
_ANSWER_SECONDS = 10


@dataclass
class _Tunnel:
    site: str
    from_user: AsyncIterator[bytes]
    calls: list[OpenCall]
    from_site: "asyncio.Future[AsyncIterator[bytes]]" = field(default_factory=asyncio.Future)

    def close(self) -> None:
        for call in self.calls:
            call.end(Unavailable("The other end of the tunnel has closed."))


async def _opening(messages: AsyncIterator[bytes]) -> str:
    """Reads a call's first message, which names a site or a tunnel. It is cut short, as errors repeat it."""
    return (await anext(messages, b""))[:100].decode(errors="replace")


class RelayService:
    """Each direction reads a message only after passing on the last, so gRPC's windows bound the memory."""

    def __init__(self, online: Collection[str], audit: Audit, on_change: Callable[[], None]) -> None:
        self._online, self._audit, self._on_change = online, audit, on_change
        self._waiting: dict[str, _Tunnel] = {}
        self._quota = Quota("tunnels", MAX_TUNNELS)

    def waiting_at(self, site: str) -> list[str]:
        return [key for key, tunnel in self._waiting.items() if tunnel.site == site]

    @allow("user")
    async def tunnel(self, messages: AsyncIterator[bytes], caller: Caller) -> AsyncIterator[bytes]:
        site = await _opening(messages)

        def check_online() -> None:
            if site not in self._online:
                raise Unavailable(f'Site "{site}" is offline.')

        current_call.get().require(check_online)
        with self._quota.held_by(caller.who.name):
            key = secrets.token_hex(16)
            tunnel = _Tunnel(site, messages, [current_call.get()])
            self._waiting[key] = tunnel
            self._on_change()
            try:
                with suppress(TimeoutError):
                    from_site = await asyncio.wait_for(tunnel.from_site, _ANSWER_SECONDS)
                    self._audit.record("tunnel", user=caller.who.name, site=site)
                    yield b""
                    async for message in from_site:
                        meters["relayed_bytes_total"] += len(message)
                        yield message
            finally:
                self._waiting.pop(key, None)
                tunnel.close()

    @allow("site")
    async def answer(self, messages: AsyncIterator[bytes], caller: Caller) -> AsyncIterator[bytes]:
        key = await _opening(messages)
        if key not in self.waiting_at(caller.who.name) or self._waiting[key].from_site.done():
            raise NotFound("No such tunnel waits for this site.")
        tunnel = self._waiting.pop(key)
        tunnel.calls.append(current_call.get())
        tunnel.from_site.set_result(messages)
        try:
            async for message in tunnel.from_user:
                yield message
        finally:
            tunnel.close()
