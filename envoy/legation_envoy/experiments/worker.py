"""The envoy's hold on a worker process, and the private socket through which that reads data."""

import asyncio
import codecs
import logging
import os
import pwd
import site
import socket
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import asdict
from typing import Any

from legation_envoy.children import Child
from legation_envoy.loading.catalogue import Catalogue
from legation_envoy.serving.gathering import Gatherer
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import ConfigError
from legation_shared.experiments.job import MAX_TEXT
from legation_shared.scratch import Scratch
from legation_shared.streams.socket_link import RowRequests, serve_link
from legation_shared.wire.flow import Inflow, socket_messages, socket_send
from legation_shared.wire.framing import widen

log = logging.getLogger("legation")

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "PYTHONHOME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_LOCAL_PART_BYTES = 16 << 20  # a socket has no message limit, and a batch in one part needs no joining


def worker_account(name: str | None) -> dict[str, Any]:
    """The options that start a process as that account."""
    if name is None:
        return {}
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise ConfigError(f'worker_user is "{name}", but there is no such account. Create it first.') from None
    if account.pw_uid in (0, os.getuid()):
        raise ConfigError(f'worker_user is "{name}", who can read this envoy\'s keys. Name an account without rights.')
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _environment(folder: str) -> dict[str, str]:
    """A worker's variables. With another home and working directory, it must still find the envoy's packages."""
    passed = {name: value for name, value in os.environ.items() if name in _PASSED_ON or name.endswith("_NUM_THREADS")}
    if search_path := os.environ.get("PYTHONPATH"):
        passed["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
    if site.ENABLE_USER_SITE:
        passed["PYTHONUSERBASE"] = os.path.abspath(site.getuserbase())
    return passed | {"HOME": folder, "TMPDIR": folder, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


class Worker:
    def __init__(self, label: str, scratch: Scratch, account: dict[str, Any]) -> None:
        self._label, self._output = label, ""
        self.samples_read = 0
        self._logged = 0  # characters, since the last reply
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with ExitStack() as stack:
            folder = str(scratch.path)
            self._listener = stack.enter_context(socket.create_server(f"{folder}/data", family=socket.AF_UNIX))
            self._printed, writing = os.pipe()
            stack.callback(os.close, self._printed)
            try:
                for path in (f"{folder}/data", folder) if account else ():
                    os.chown(path, account["user"], account["group"])
                options = {"cwd": folder, "stdout": writing, "stderr": writing, **account}
                self._child = Child("legation_envoy.experiments.worker_process", _environment(folder), **options)
            finally:
                os.close(writing)
            self._cleanup = stack.pop_all()
        os.set_blocking(self._printed, False)
        self._listener.setblocking(False)
        self.socket = self._child.socket
        self.socket.setblocking(False)
        self.inflow = Inflow(socket_messages(self.socket))
        asyncio.get_running_loop().add_reader(self._printed, self._read_output)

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
        return await asyncio.to_thread(self._child.stop, 1)

    async def offer(self, buffers: list[Buffer]) -> None:
        """Sends to the worker. One that has died is noticed when its reply is due."""
        with suppress(OSError):
            await socket_send(self.socket, buffers)

    async def serve_data(self, catalogue: Catalogue, gatherer: Gatherer) -> None:
        async def answer(opening: tuple[str, str | None], requests: RowRequests) -> AsyncGenerator[list[Buffer], None]:
            """Without a fingerprint, the worker asks for the dataset's survey."""
            name, fingerprint = opening
            if fingerprint is None:
                yield encode([asdict(await catalogue.find(name))])
                return
            wanted = ((name, fingerprint, indices, seed) async for indices, seed in requests)
            async with aclosing(gatherer.answer(wanted, _LOCAL_PART_BYTES)) as parts:
                async for rows in parts:
                    self.samples_read += rows.length
                    yield rows.buffers

        async with asyncio.TaskGroup() as readers:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
                readers.create_task(serve_link(widen(connection), answer))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._printed)
        self._child.stop()
        self._cleanup.close()
