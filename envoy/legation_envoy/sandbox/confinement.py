"""A site's sandboxes: what all of them hide, and whether they can start."""

import asyncio
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from legation_envoy.sandbox.bubblewrap import Sandbox, find_problem
from legation_shared.errors import ConfigError
from legation_shared.files import read_record, write_record
from legation_shared.identity.home import DEFAULT_HOME, Home

log = logging.getLogger("legation")

UNCONFINED = "off (sandbox: false), so the code can read and change all that the envoy can, and use the network"
_RETRY_SECONDS = 5


class Confinement:
    def __init__(self, folder: Path, sandboxes: dict[str, Sandbox | None], own_paths: Iterable[Path]) -> None:
        """`sandboxes` has each collection's. `own_paths` are the envoy's home, configs and invitation."""
        self._folder, self._sandboxes = folder, sandboxes
        self._problem: str | None = None if any(sandboxes.values()) else ""  # None until one has been tried
        self.hidden = {path.resolve() for path in (*own_paths, Home(DEFAULT_HOME).path, *_log_files())}
        for sandbox in filter(None, sandboxes.values()):
            self.hidden |= sandbox.concealed()
        self._trying = asyncio.Lock()

    async def problem(self) -> str:
        """Why no sandbox can start, or "". Until one has started, each call tries."""
        async with self._trying:
            if self._problem != "":
                before = self._problem
                self._problem = await asyncio.to_thread(find_problem)
                if self._problem and self._problem != before:
                    log.error("No sandbox can start, so no task will run. %s", self._problem)
                elif before and not self._problem:
                    log.info("The sandbox works now.")
            return self._problem or ""

    async def start(self) -> None:
        """Tries a sandbox, and records what it finds for the operator's commands."""
        words = {name: describe(sandbox) for name, sandbox in self._sandboxes.items()}
        record = {"collections": words, "problem": await self.problem()}
        if recorded(self._folder) != record:
            write_record(self._folder / "sandbox.json", record)

    async def watch(self) -> None:
        """Keeps that record true while the operator mends the sandbox."""
        while self._problem:
            await asyncio.sleep(_RETRY_SECONDS)
            await self.start()
        await self.start()
        await asyncio.Future()


def recorded(folder: Path) -> dict[str, Any]:
    """What the site's envoy last found: a description for each of its "collections", and any "problem"."""
    with suppress(ConfigError):  # the next start writes it again
        return read_record(folder / "sandbox.json")
    return {"collections": {}, "problem": ""}


def describe(sandbox: Sandbox | None) -> str:
    if sandbox is None:
        return UNCONFINED
    settings = sandbox.settings
    words = "on, WITH the network" if settings.network else "on, with no network"
    words += f", {settings.memory_bytes / 1e9:.3g} GB of memory"
    if exposed := sandbox.exposed():
        words += f", and leave to read {', '.join(map(str, exposed))}"
    return words


def _log_files() -> list[Path]:
    """The files that this process's output goes to. They hold tasks' hidden messages."""
    return [Path(path) for path in ("/proc/self/fd/1", "/proc/self/fd/2") if os.path.isfile(path)]
