"""Loads on the workers of a Dask cluster, which must see the descriptor and its data at the same paths."""

import threading
import uuid
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from legation_envoy.loading.descriptor import LoadedDescriptor, Recipe
from legation_shared.errors import ConfigError, SampleError, Unavailable
from legation_shared.extras import needing

_CONNECT_SECONDS = 10
_descriptors: dict[str, LoadedDescriptor] = {}  # in a Dask worker
_lock = threading.Lock()


def _call(session: str, recipe: Recipe, method: str, arguments: tuple[Any, ...]) -> Any:
    with _lock:
        if session not in _descriptors:
            # An envoy that restarts loads its data afresh, and its earlier copy is dropped.
            for stale in [key for key, descriptor in _descriptors.items() if descriptor.recipe.key == recipe.key]:
                del _descriptors[stale]
            _descriptors[session] = LoadedDescriptor(recipe)
        result = getattr(_descriptors[session], method)(*arguments)
        return [b"".join(result)] if method == "read" else result


class DaskLoader:
    """Thread-safe, so one object serves as every loader of the pool. Dask replaces workers and repeats their calls."""

    def __init__(self, recipe: Recipe, scheduler: str) -> None:
        self._recipe, self._scheduler, self._connecting = recipe, scheduler, threading.Lock()
        try:
            self._client = self._connect()
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise ConfigError(f"The Dask cluster at {scheduler} has no scheduler or no worker: {error}") from None
        self._session = self._client.id
        self.workers = len(self._client.nthreads())

    def _connect(self) -> Any:
        with needing("dask"):
            from distributed import Client
        return Client(self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=True)

    def call(self, method: str, *arguments: Any) -> Any:
        from distributed import KilledWorker

        try:
            with self._connecting:
                if self._client.status != "running":
                    self._client = self._connect()
            # In a partial, Dask leaves the arguments as they are rather than searching them for futures.
            work = partial(_call, self._session, self._recipe, method, arguments)
            return self._client.submit(work, key=f"legation-{uuid.uuid4().hex}").result()
        except KilledWorker:
            raise SampleError("Several Dask workers in a row died while loading.") from None
        except (OSError, CancelledError) as error:
            raise Unavailable(f"Its Dask cluster does not answer ({type(error).__name__}).") from None

    def close(self) -> None:
        self._client.close()
