"""Runs a shard's methods without blocking the event loop: on a thread, in `workers` processes, or with Dask."""

import asyncio
import logging
import os
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, Protocol

from legation_envoy.children import Child
from legation_envoy.config import ShardConfig
from legation_envoy.dask_loader import DaskLoader
from legation_envoy.shard import Recipe, Shard
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import SampleError, Unavailable
from legation_shared.order.indices import Indices
from legation_shared.streams.sites import decode_reply
from legation_shared.wire import framing

log = logging.getLogger("legation")

_TRIES = 3


class Loader(Protocol):
    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `Shard`, and blocks."""

    def close(self) -> None: ...


class ThreadLoader:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._shard, method)(*arguments)

    def close(self) -> None:
        pass


class ProcessLoader:
    """A process that dies is replaced, and the call repeated."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._child: Child | None = None
        self._lock = threading.Lock()
        self._closed = False

    def _running(self) -> Child:
        with self._lock:
            if self._closed:
                raise Unavailable("The envoy is stopping.")
            if self._child is None:
                self._child = Child("legation_envoy.loader_process", dict(os.environ))
                framing.send(self._child.socket, encode(asdict(self._recipe)))
            return self._child

    def call(self, method: str, *arguments: Any) -> Any:
        for _ in range(_TRIES):
            try:
                child = self._running()
                framing.send(child.socket, encode((method, arguments)))
                data = framing.receive(child.socket)
            except OSError:
                if self._child is None:
                    raise
                cause, self._child = self._child.stop(grace=1), None
                log.warning("A loader process ended with %s.", cause)
                continue
            reply = decode_reply(data)
            return [data] if method == "read" else reply[0]
        raise SampleError(f"A loader process died {_TRIES} times in a row, last with {cause}.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._child:
                self._child.stop()


class LoaderPool:
    def __init__(self, recipe: Recipe, config: ShardConfig) -> None:
        self._loaders: list[Loader]
        self._own_shard: Shard | None = None
        if config.dask:
            cluster = DaskLoader(recipe, config.dask)
            self._loaders = [cluster] * (config.workers or 2 * cluster.workers)  # two calls each hide the round trips
        elif config.workers:
            self._loaders = [ProcessLoader(recipe) for _ in range(config.workers)]
        else:
            self._own_shard = Shard(recipe)
            self._loaders = [ThreadLoader(self._own_shard)]
        self.size = len(self._loaders)
        self._threads = ThreadPoolExecutor(self.size, "legation-loader")
        self._unfinished: set[Future[Any]] = set()
        self._idle: queue.SimpleQueue[Loader] = queue.SimpleQueue()
        self._idle.put(self._loaders[0])  # alone at first, so that one process does any downloading

    async def widen(self, fingerprints: dict[str, str]) -> None:
        """Starts the other loaders, and checks that they see the same data."""
        loop, others = asyncio.get_running_loop(), self._loaders[1:]
        await asyncio.gather(*(loop.run_in_executor(self._threads, o.call, "verify", fingerprints) for o in others))
        for loader in others:
            self._idle.put(loader)

    async def call(self, method: str, *arguments: Any) -> Any:
        return (await self._timed(method, arguments))[0]

    async def read(self, fingerprints: dict[str, str], name: str, indices: Indices) -> tuple[list[Buffer], float]:
        """Encoded rows, and the seconds that a loader spent on them."""
        arguments = fingerprints, name, indices
        if self._own_shard and not self._unfinished and self._own_shard.is_in_memory(fingerprints, name):
            return self._call("read", arguments)  # this cannot block, and costs less than waking a thread
        return await self._timed("read", arguments)

    async def _timed(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, float]:
        """Cancelling drops a call that has not begun."""
        self._unfinished.add(call := self._threads.submit(self._call, method, arguments))
        call.add_done_callback(self._unfinished.discard)
        return await asyncio.wrap_future(call)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, float]:
        loader, start = self._idle.get(), time.perf_counter()
        try:
            return loader.call(method, *arguments), time.perf_counter() - start
        finally:
            self._idle.put(loader)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for loader in self._loaders:
            loader.close()
