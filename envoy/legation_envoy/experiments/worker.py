"""The envoy's hold on a worker process, and the private socket through which that reads data."""

import asyncio
import codecs
import logging
import os
import pwd
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, closing, suppress
from dataclasses import asdict
from typing import Any

from legation_envoy.catalogue import Catalogue
from legation_envoy.children import Child
from legation_envoy.gathering import Gatherer, Request
from legation_shared.encoding import encode
from legation_shared.errors import ConfigError, LegationError
from legation_shared.experiments.messages import MAX_TEXT
from legation_shared.scratch import Scratch
from legation_shared.streams.sites import encode_error
from legation_shared.wire.flow import Inflow, socket_messages, socket_send
from legation_shared.wire.framing import widen

log = logging.getLogger("legation")

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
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


class Worker:
    def __init__(self, label: str, account: dict[str, Any]) -> None:
        self._label, self._output = label, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with ExitStack() as stack:
            folder = str(stack.enter_context(closing(Scratch(for_sockets=True))).path)
            self._listener = stack.enter_context(socket.create_server(f"{folder}/data", family=socket.AF_UNIX))
            self._printed, writing = os.pipe()
            stack.callback(os.close, self._printed)
            environment = {k: v for k, v in os.environ.items() if k in _PASSED_ON or k.endswith("_NUM_THREADS")}
            environment |= {"HOME": folder, "TMPDIR": folder, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
            try:
                for path in (f"{folder}/data", folder) if account else ():
                    os.chown(path, account["user"], account["group"])
                options = {"cwd": folder, "stdout": writing, "stderr": writing, **account}
                self._child = Child("legation_envoy.experiments.worker_process", environment, **options)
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
                log.info("%s printed: %s", self._label, text.rstrip())
                self._output = (self._output + text)[-MAX_TEXT:]

    def take_output(self) -> str:
        self._read_output()
        output, self._output = self._output, ""
        return output

    async def exit_cause(self) -> str:
        return await asyncio.to_thread(self._child.stop, 1)

    async def serve_data(self, catalogue: Catalogue, gatherer: Gatherer) -> None:
        async with asyncio.TaskGroup() as readers:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
                readers.create_task(_serve_reader(widen(connection), catalogue, gatherer))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._printed)
        self._child.stop()
        self._cleanup.close()


async def _serve_reader(connection: socket.socket, catalogue: Catalogue, gatherer: Gatherer) -> None:
    """The other end is a `SocketLink`. Without a fingerprint, it asks for the dataset's survey."""
    inflow = Inflow(socket_messages(connection))

    async def requests(name: str, fingerprint: str) -> AsyncIterator[Request]:
        with suppress(ConnectionError):
            while True:
                yield name, fingerprint, await inflow.value()

    with connection, suppress(OSError):
        try:
            name, fingerprint = await inflow.value()
            if fingerprint is None:
                await socket_send(connection, encode([asdict(await catalogue.find(name))]))
                return
            async with aclosing(gatherer.answer(requests(name, fingerprint), _LOCAL_PART_BYTES)) as parts:
                async for part in parts:
                    await socket_send(connection, part.buffers)
        except LegationError as error:
            await socket_send(connection, encode_error(error))
