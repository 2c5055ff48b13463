"""Repeats an attempt while it raises Unavailable, with growing pauses."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from legation_shared.errors import Unavailable

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class _Pauses:
    def __init__(self, patience: float, on_failure: Callable[[Unavailable, bool], object] | None) -> None:
        self._patience, self._on_failure = patience, on_failure
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    def after(self, error: Unavailable) -> float:
        """How long to wait before the next attempt. Raises `error` once the patience has run out."""
        now = time.monotonic()
        is_first = self._deadline is None
        if self._deadline is None:
            self._deadline = now + self._patience
        if now >= self._deadline:
            raise error
        if self._on_failure:
            self._on_failure(error, is_first)
        pause = self._pause
        self._pause = min(1.5 * pause, _LONGEST_PAUSE)
        return min(pause, self._deadline - now)


def persist(
    attempt: Callable[[], T],
    patience: float = math.inf,
    on_failure: Callable[[Unavailable, bool], object] | None = None,
) -> T:
    """Gives up `patience` seconds after the first failure. `on_failure` gets each, and whether it is the first."""
    pauses = _Pauses(patience, on_failure)
    while True:
        try:
            return attempt()
        except Unavailable as error:
            time.sleep(pauses.after(error))


async def keep_trying(
    attempt: Callable[[], Awaitable[T]], on_failure: Callable[[Unavailable, bool], object] | None = None
) -> T:
    """The same for a coroutine, without giving up."""
    pauses = _Pauses(math.inf, on_failure)
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            pause = pauses.after(error)
        await asyncio.sleep(pause)
