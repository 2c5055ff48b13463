"""Serves rows to a worker, over a private socket. It is the task's only way to the site's data."""

import asyncio
import socket
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import asdict

from legation_envoy.policy.gate import Gate, Withdrawn
from legation_envoy.serving.collection import Collection
from legation_envoy.serving.gathering import Request
from legation_shared.encoding import Buffer, encode
from legation_shared.errors import AccessDenied
from legation_shared.experiments.job import Job
from legation_shared.streams.socket_link import RowRequests, serve_link
from legation_shared.wire.framing import widen

MAX_LINKS = 512  # open at once; further ones wait


class Feed:
    def __init__(self, collection: Collection, job: Job, gate: Gate) -> None:
        self._gate, self._declared = gate, job.all_datasets
        self._recorded: set[str] = set()
        self.has_refused = False
        self._catalogue, self._gatherer = collection.catalogue, collection.gatherer
        self.samples_read: Counter[str] = Counter()
        """By dataset, in the current task."""

    async def serve(self, listener: socket.socket) -> None:
        room = asyncio.Semaphore(MAX_LINKS)
        async with asyncio.TaskGroup() as links:
            while await room.acquire():
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                link = links.create_task(serve_link(widen(connection), self._answer))
                link.add_done_callback(lambda _: room.release())

    async def _answer(
        self, opening: tuple[str, str | None, str], requests: RowRequests
    ) -> AsyncGenerator[list[Buffer], None]:
        """Without a fingerprint, the worker asks for the dataset's survey."""
        name, fingerprint, view = opening
        await self._check(name)
        if fingerprint is None:
            yield encode([asdict(await self._catalogue.find(name))])
            return
        if name not in self._recorded and name in self._catalogue.surveys:
            await self._gate.record("read", dataset=name)
            self._recorded.add(name)
        wanted = (Request(name, fingerprint, indices, seed, view) async for indices, seed in requests)
        async with aclosing(self._gatherer.answer(wanted)) as parts:
            async for rows in parts:
                await self._check(name)
                self.samples_read[name] += rows.length
                yield rows.buffers

    async def _check(self, name: str) -> None:
        """Under an approval, refuses a dataset that review did not show, whether or not it exists."""
        if name in self._declared:
            return
        with suppress(Withdrawn):
            if not self._gate.require_permit().is_bounded:
                return
        if not self.has_refused:
            self.has_refused = True
            await self._gate.record("denied", dataset=str(name)[:200])
        raise AccessDenied(f'The approval does not cover the dataset {name!r:.200}. Declare it in datasets=["..."].')
