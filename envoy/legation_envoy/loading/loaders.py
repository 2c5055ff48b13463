"""Calls a shard's methods in loader processes, or with Dask, so that a site's code cannot stop or crash the envoy."""

import asyncio
import logging
import os
import queue
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from legation_envoy.children import Child
from legation_envoy.config import ShardConfig
from legation_envoy.loading.dask_loader import DaskLoader
from legation_envoy.loading.descriptor import NOT_READING, READING, Recipe
from legation_shared.data.descriptor import ArrayDataset
from legation_shared.data.reading import RowReader
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import SampleError, Unavailable
from legation_shared.order.indices import Indices
from legation_shared.streams.sites import decode_reply, encode_part, raise_if_error
from legation_shared.streams.source import Block
from legation_shared.wire import framing

log = logging.getLogger("legation")

_TRIES = 3
_MORE_PATIENCE = 3  # each further try of a read gets this many times as long
_TAKEN_OVER_BYTES = 1 << 30  # larger arrays stay in the loader, as they would be held twice for a moment


class Loader(Protocol):
    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `LoadedDescriptor`, and blocks."""

    def close(self) -> None: ...


class ProcessLoader:
    """Calls into a loader process. One that dies, or is stuck in a read, is replaced and the call repeated."""

    def __init__(self, recipe: Recipe, read_timeout: float) -> None:
        self._recipe, self._read_timeout = recipe, read_timeout
        self._child: Child | None = None
        self._verified: dict[str, str] = {}
        self._lock = threading.Lock()
        self._closed = False

    def _running(self) -> Child:
        with self._lock:
            if self._closed:
                raise Unavailable("The envoy is stopping.")
            if self._child is None:
                self._child = Child("legation_envoy.loading.loader_process", dict(os.environ))
                self._verified = {}
                framing.send(self._child.socket, encode(asdict(self._recipe)))
            return self._child

    def call(self, method: str, *arguments: Any) -> Any:
        timeout = self._read_timeout
        for _ in range(_TRIES):
            try:
                if method == "read":
                    return self._read(arguments, timeout)
                return decode_reply(self._exchange(method, arguments, timeout))[0]
            except OSError as error:
                if self._child is None:
                    raise
                stuck = isinstance(error, TimeoutError)
                cause = self._child.stop(grace=0 if stuck else 1)
                self._child = None
                if stuck:
                    cause = f"a read that had not returned after {timeout:g} seconds (see read_timeout_seconds)"
                    timeout *= _MORE_PATIENCE
                log.warning("A loader process ended with %s. Starting another.", cause)
        raise SampleError(f"A loader process ended {_TRIES} times in a row, last with {cause}.")

    def _read(self, arguments: tuple[Any, ...], timeout: float) -> list[Buffer]:
        self._running()
        if (fingerprints := arguments[0]) != self._verified:
            decode_reply(self._exchange("verify", (fingerprints,), timeout))
            self._verified = fingerprints
        start = time.monotonic()
        data = self._exchange("read", arguments, timeout)
        self._read_timeout = max(self._read_timeout, _MORE_PATIENCE * (time.monotonic() - start))
        raise_if_error(data)
        return [data]

    def _exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Buffer:
        """Makes one call. Only the reading of samples is timed, since loading data may take any time."""
        connection = self._running().socket
        waiting = select.poll()
        waiting.register(connection, select.POLLIN)
        framing.send(connection, encode((method, arguments)))
        reading = method == "read"
        while True:
            if reading and not waiting.poll(1000 * timeout):
                raise TimeoutError
            reply = framing.receive_bytes(connection)
            if reply not in (READING, NOT_READING):
                return reply
            reading = reply == READING

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._child:
                self._child.stop()


class Read(NamedTuple):
    """What a loader is at work on."""

    dataset: str
    indices: Indices | None
    """None while the dataset is being opened."""
    started: float


class LoaderPool:
    def __init__(self, recipe: Recipe, config: ShardConfig) -> None:
        self._loaders: list[Loader]
        if config.dask:
            cluster = DaskLoader(recipe, config.dask)
            self._loaders = [cluster] * (config.workers or 2 * cluster.workers)  # two calls each hide the round trips
        else:
            self._loaders = [ProcessLoader(recipe, config.read_timeout_seconds) for _ in range(config.workers or 1)]
        self._may_take_over = not (config.dask or config.workers)
        self._arrays: dict[str, RowReader] = {}
        self.size = len(self._loaders)
        self.reads: dict[int, Read] = {}
        """By thread."""
        self._threads = ThreadPoolExecutor(self.size, "legation-loader")
        self._idle: queue.SimpleQueue[Loader] = queue.SimpleQueue()
        self._idle.put(self._loaders[0])  # alone at first, so that one process does any downloading

    async def widen(self, fingerprints: dict[str, str]) -> None:
        """Starts the other loaders, and checks that they see the same data."""
        loop, others = asyncio.get_running_loop(), self._loaders[1:]
        await asyncio.gather(*(loop.run_in_executor(self._threads, o.call, "verify", fingerprints) for o in others))
        for loader in others:
            self._idle.put(loader)

    async def take_over(self) -> None:
        """If the open datasets are plain arrays, serves them from here, which is faster, and ends the loader."""
        if self._may_take_over and (arrays := await self.call("arrays", _TAKEN_OVER_BYTES)):
            for name, rows in arrays.items():
                self._arrays[name] = RowReader(ArrayDataset(*rows) if isinstance(rows, tuple) else ArrayDataset(rows))
            self.close()

    @property
    def has_taken_over(self) -> bool:
        return bool(self._arrays)

    async def call(self, method: str, *arguments: Any) -> Any:
        """Calls the next idle loader. Cancelling drops a call that has not begun."""
        return await asyncio.wrap_future(self._threads.submit(self._call, method, *arguments))

    async def open(self, names: list[str]) -> Any:
        """Opens the last of these datasets, and returns the surveys of all and the paths that it used."""
        opening = self._threads.submit(self._watched, names[-1], None, "traced", "open", names)
        return (await asyncio.wrap_future(opening))[0]

    async def read(
        self, fingerprints: dict[str, str], name: str, indices: Indices, seed: int, view: Any
    ) -> tuple[list[Buffer], float]:
        """Encoded rows, and the seconds spent on them."""
        if not self._arrays:
            return await asyncio.wrap_future(
                self._threads.submit(self._watched, name, indices, "read", fingerprints, name, indices, seed, view)
            )
        start = time.perf_counter()
        rows = self._arrays[name].read_to_send(indices, seed, view)
        seconds = time.perf_counter() - start
        return encode_part(Block(rows, len(indices), 0, seconds)), seconds

    def _watched(self, name: str, indices: Indices | None, *call: Any) -> tuple[Any, float]:
        read = self.reads[threading.get_ident()] = Read(name, indices, time.monotonic())
        try:
            return self._call(*call), time.monotonic() - read.started
        finally:
            del self.reads[threading.get_ident()]

    def _call(self, method: str, *arguments: Any) -> Any:
        loader = self._idle.get()
        try:
            return loader.call(method, *arguments)
        finally:
            self._idle.put(loader)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for loader in self._loaders:
            loader.close()
