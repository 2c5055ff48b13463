"""Ways for asyncio tasks to wait on each other."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Changes:
    """Wakes the tasks that wait for some state to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    def next(self) -> Coroutine[Any, Any, object]:
        return self._event.wait()

    def mark(self) -> asyncio.Event:
        """An event that the next change sets. Take it before reading the state, to miss nothing."""
        return self._event


async def first_of(*jobs: Coroutine[Any, Any, Any]) -> Any:
    """Runs jobs until one ends or fails, stops the rest, and returns or raises as that one did."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
