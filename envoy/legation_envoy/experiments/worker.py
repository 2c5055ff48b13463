"""The envoy's hold on a worker process."""

import asyncio
import codecs
import logging
import os
import site
import socket
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from legation_envoy.children import Child
from legation_envoy.policy.failures import Refusal
from legation_envoy.sandbox.bubblewrap import TASK_FOLDER, Confined
from legation_envoy.sandbox.caps import THREADS_PER_PROCESS, Usage
from legation_protos.v1.exchange_pb2 import WorkerStart
from legation_shared.encoding import Buffer
from legation_shared.experiments.job import MAX_TEXT
from legation_shared.processes import drop_inherited_capabilities
from legation_shared.wire.flow import Inflow, socket_messages, socket_send
from legation_shared.wire.framing import framed

log = logging.getLogger("legation")

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "PYTHONHOME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_EXIT_SECONDS = 1  # for a worker that has closed its socket to end by itself
_PROGRAM = "legation_envoy.experiments.worker_process"


def _environment(folder: Path) -> dict[str, str]:
    """A worker's variables. With another home and working directory, it must still find the envoy's packages."""
    passed = {name: value for name, value in os.environ.items() if name in _PASSED_ON or name.endswith("_NUM_THREADS")}
    if search_path := os.environ.get("PYTHONPATH"):
        passed["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
    if site.ENABLE_USER_SITE:
        passed["PYTHONUSERBASE"] = os.path.abspath(site.getuserbase())
    return passed | {"HOME": str(folder), "TMPDIR": str(folder), "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


class Worker:
    def __init__(self, label: str, folder: Path, variables: dict[str, str], confined: Confined | None) -> None:
        """It works in `folder`, or in a sandbox that shows what that holds."""
        self._label = label
        self._output = ""
        self._sandbox = confined.sandbox if confined else None
        self.is_sandboxed = confined is not None
        self._usage: Usage | None = None
        self._logged = 0  # characters, since the last reply
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with ExitStack() as stack:
            self.listener = stack.enter_context(socket.create_server(f"{folder}/data", family=socket.AF_UNIX))
            self._printed, writing = os.pipe()
            stack.callback(os.close, self._printed)
            with ExitStack() as starting:
                starting.callback(os.close, writing)
                wrapper = None
                if confined:
                    given = {entry.name: entry for entry in folder.iterdir()}
                    wrapper = starting.enter_context(confined.sandbox.wrapper(confined.view, given))
                environment = _environment(TASK_FOLDER if confined else folder) | variables
                drop_inherited_capabilities()
                self._child = Child(_PROGRAM, environment, wrapper, cwd=folder, stdout=writing, stderr=writing)
            self._cleanup = stack.pop_all()
        os.set_blocking(self._printed, False)
        self.listener.setblocking(False)
        self.socket = self._child.socket
        self.socket.setblocking(False)
        self.inflow = Inflow(socket_messages(self.socket))
        asyncio.get_running_loop().add_reader(self._printed, self._read_output)

    async def start(self, start: WorkerStart, params: bytes) -> None:
        """Sends the job. In a sandbox, its params follow once the caps are in place."""
        if sandbox := self._sandbox:
            start.caps.threads = sandbox.settings.processes * THREADS_PER_PROCESS
            # A GPU's driver reserves far more than it uses.
            start.caps.data_bytes = 0 if sandbox.with_gpu else sandbox.settings.memory_bytes
        await self.offer([framed(start)])
        if sandbox and (usage := await Usage.receive(self.socket)):
            self._usage = self._cleanup.enter_context(closing(usage))
        await self.offer([params])

    @property
    def most_kept(self) -> int:
        """The bytes that its `site.state` and saved weights may take on the site's disk."""
        return self._sandbox.settings.memory_bytes if self._sandbox else sys.maxsize

    async def watch_caps(self) -> None:
        """Raises once its sandbox has passed a cap."""
        if self._sandbox and self._usage:
            settings = self._sandbox.settings
            excess = await self._usage.until_over(settings.memory_bytes, settings.processes)
            raise Refusal(f"The task was stopped for using {excess}.")
        await asyncio.Future()

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._printed, 1 << 16)):
                asyncio.get_running_loop().remove_reader(self._printed)
            if text := self._decoder.decode(data):
                self._log_output(text)
                self._output = (self._output + text)[-MAX_TEXT:]

    def _log_output(self, text: str) -> None:
        room = MAX_TEXT - self._logged
        self._logged += len(text)
        if room > 0:
            log.info("%s printed: %s", self._label, text[:room].rstrip())
        if 0 <= room < len(text):
            log.warning("%s has printed over %d characters in one task. The rest is not logged.", self._label, MAX_TEXT)

    def take_output(self) -> str:
        self._read_output()
        self._logged = 0
        output, self._output = self._output, ""
        return output

    async def exit_cause(self) -> str:
        return await asyncio.to_thread(self._child.stop, _EXIT_SECONDS)

    async def offer(self, buffers: list[Buffer]) -> None:
        """Sends to the worker. One that has died is noticed when its reply is due."""
        with suppress(OSError):
            await socket_send(self.socket, buffers)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._printed)
        self._child.stop()
        self._cleanup.close()
