"""Tells the operator, through a webhook, that something waits for a decision. A notice holds no site data."""

import asyncio
import http.client
import json
import logging
import urllib.error
import urllib.request
from collections import deque
from typing import Any

log = logging.getLogger("legation")

_TIMEOUT_SECONDS = 10
_PAUSES_SECONDS = (2, 10, 60, 600, 3600)
_MOST_PENDING = 1000
_KEYS_KEPT = 20


class _StayPut(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """A notice goes to the configured address or nowhere."""


class Notices:
    def __init__(self, site: str) -> None:
        self._site = site
        self._told: set[tuple[str, str]] = set()
        self._pending: set[asyncio.Task[None]] = set()
        self.refused_keys: deque[tuple[str, str]] = deque(maxlen=_KEYS_KEPT)
        self._turn = asyncio.Lock()  # a webhook that hangs then holds one thread

    def waits(self, url: str | None, user: str, experiment: str, digest: str) -> None:
        text = f"Experiment `{experiment}` of user `{user}` waits for a decision at site `{self._site}`."
        facts = {"event": "approval", "user": user, "experiment": experiment, "digest": digest}
        self._send(url, (experiment, digest), f"{text} Run `legation envoy review -n {self._site}` there.", facts)

    def has_new_key(self, url: str | None, user: str, key: str) -> None:
        if (user, key) not in self.refused_keys:
            self.refused_keys.append((user, key))
        text = f"Site `{self._site}` has refused a key that it does not trust for user `{user}`."
        facts = {"event": "key", "user": user, "key": key}
        self._send(url, (user, key), f"{text} Its log says how to trust it.", facts)

    def settled(self, experiment: str, digest: str) -> None:
        """If that request comes to wait again, it is told again."""
        self._told.discard((experiment, digest))

    def _send(self, url: str | None, about: tuple[str, str], text: str, facts: dict[str, str]) -> None:
        if url and about not in self._told and len(self._pending) < _MOST_PENDING:
            self._told.add(about)
            task = asyncio.create_task(self._deliver(url, {"text": text, "site": self._site, **facts}))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)

    async def _deliver(self, url: str, notice: dict[str, str]) -> None:
        for pause in (*_PAUSES_SECONDS, 0):
            try:
                async with self._turn:
                    return await asyncio.to_thread(_post, url, notice)
            except (OSError, ValueError, http.client.HTTPException) as error:
                cause = error if isinstance(error, OSError) else type(error).__name__  # the others may quote the URL
                log.warning("The webhook in notify failed: %s. %s", cause, "Trying again." if pause else "Giving up.")
            await asyncio.sleep(pause)


def _post(url: str, notice: dict[str, str]) -> None:
    request = urllib.request.Request(url, json.dumps(notice).encode(), {"Content-Type": "application/json"})
    urllib.request.build_opener(_StayPut).open(request, timeout=_TIMEOUT_SECONDS).close()
