"""Caps a sandbox's memory and processes without root.

The kernel holds each process to a limit. The envoy adds up all of them, through folders that the worker hands it before
any of the user's code is there.
"""

import asyncio
import os
import re
import resource
import socket
from contextlib import suppress
from functools import partial

from legation_protos.v1.exchange_pb2 import WorkerStart

SCRATCH_FOLDERS = ("/tmp", "/dev/shm")
THREADS_PER_PROCESS = 8  # on average, at the cap
_POLL_SECONDS = 0.2
_INODE_BYTES = 1024  # that the kernel spends on a file in memory, beside its content
_WATCHED = ("/proc", *SCRATCH_FOLDERS)


def submit_to_caps(envoy: socket.socket, caps: WorkerStart.Caps) -> None:
    """Sets the worker's own limits, for good, and hands the envoy the folders that show its usage."""
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NPROC: caps.threads}
    if caps.data_bytes:
        limits[resource.RLIMIT_DATA] = caps.data_bytes
    for kind, limit in limits.items():
        with suppress(ValueError):  # a lower one holds already
            resource.setrlimit(kind, (limit, limit))
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # if the machine runs out all the same, the task goes before the envoy
    folders = [os.open(path, os.O_RDONLY) for path in _WATCHED]
    socket.send_fds(envoy, [b"\0"], folders)
    for folder in folders:
        os.close(folder)


class Usage:
    """What a sandbox uses, as the envoy sees it. `close` lets go of the sandbox's scratch space."""

    def __init__(self, folders: list[int]) -> None:
        self._proc, *self._scratch = folders

    @staticmethod
    async def receive(worker: socket.socket) -> "Usage | None":
        """Returns None if the worker has ended instead."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(worker, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(worker)
        with suppress(ConnectionError):
            _, folders, _, _ = socket.recv_fds(worker, 1, len(_WATCHED))
            if folders:
                return Usage(folders)
        return None

    async def until_over(self, memory_bytes: int, processes: int) -> str:
        """Returns what the sandbox has taken too much of."""
        measure = partial(asyncio.to_thread, self._excess, memory_bytes, processes)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            # Twice, since pages count more than once if the processes that share them come or go meanwhile.
            if await measure() and (excess := await measure()):
                return excess

    def _excess(self, memory_bytes: int, processes: int) -> str:
        ids = [name for name in os.listdir(self._proc) if name.isdigit() and name != "1"]  # 1 is bubblewrap
        statuses = {} if len(ids) > processes else {process: self._status(process) for process in ids}
        threads = sum(_total(status, "Threads") for status in statuses.values())
        if len(ids) > processes or threads > processes * THREADS_PER_PROCESS:
            return f"more than {processes:,} processes, or their threads, which is the site's sandbox.processes"
        room = (memory_bytes - sum(map(_held_in, self._scratch))) // 1024  # /proc counts in kilobytes
        if sum(map(_resident, statuses.values())) > room and sum(map(self._share, ids)) > room:
            return (
                f"more than {memory_bytes / 1e9:.3g} GB of memory, scratch files included, which is the site's "
                "sandbox.memory_gb"
            )
        return ""

    def _status(self, process: str) -> str:
        """The status of any thread that lives, since the first may have ended and then shows no memory."""
        status = self._read(f"{process}/status")
        if "RssAnon" not in status:
            with suppress(OSError):
                threads = os.listdir(f"/proc/self/fd/{self._proc}/{process}/task")
                return max((self._read(f"{process}/task/{thread}/status") for thread in threads), key=len, default="")
        return status

    def _share(self, process: str) -> int:
        """A process's kilobytes, with pages that it shares with others divided among them. This is slow to read."""
        shares = self._read(f"{process}/smaps_rollup")
        if "Pss_Anon" in shares:
            return _total(shares, "Pss_Anon|Pss_Shmem|SwapPss")
        return _resident(self._status(process))

    def _read(self, name: str) -> str:
        """Returns "" for a process that has gone, or that hides that file."""
        with suppress(OSError), open(os.open(name, os.O_RDONLY, dir_fd=self._proc), errors="replace") as file:
            return file.read()
        return ""

    def close(self) -> None:
        for folder in (self._proc, *self._scratch):
            os.close(folder)


def _total(text: str, names: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{names}):\s+(\d+)", text, re.MULTILINE)))


def _resident(status: str) -> int:
    return _total(status, "RssAnon|RssShmem|VmSwap")


def _held_in(folder: int) -> int:
    status = os.fstatvfs(folder)
    return (status.f_blocks - status.f_bfree) * status.f_frsize + (status.f_files - status.f_ffree) * _INODE_BYTES
