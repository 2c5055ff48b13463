"""The files that come with experiments: fetched once after approval, and kept under their hashes."""

import asyncio
import secrets
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from legation_envoy.policy.failures import Refusal
from legation_envoy.policy.gate import Gate
from legation_protos.v1.exchange_pb2 import Reply
from legation_protos.v1.experiments_pb2 import DownloadRequest
from legation_shared.errors import Damaged
from legation_shared.experiments.file_cache import FileCache
from legation_shared.experiments.job import Attachment
from legation_shared.wire import rpc
from legation_shared.wire.director_client import EXPERIMENT_SERVICE

UNUSED_SECONDS = 30 * 86400
_NEWS_SECONDS = 0.5


class Deliveries:
    def __init__(self, folder: Path) -> None:
        self._cache = FileCache(folder / "files")
        self._placed = folder / "placed"
        shutil.rmtree(self._placed, ignore_errors=True)  # what a crash has left
        self._in_use: Counter[str] = Counter()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextmanager
    def using(self, attachments: list[Attachment]) -> Iterator[None]:
        """Keeps `tidy` away from these."""
        hashes = Counter(attachment.sha256 for attachment in attachments)
        self._in_use += hashes
        try:
            yield
        finally:
            self._in_use -= hashes

    async def tidy(self) -> None:
        await asyncio.to_thread(self._cache.remove_unused, set(self._in_use), UNUSED_SECONDS)

    async def fetch(self, experiment: str, attachments: list[Attachment], channel: Any, gate: Gate) -> None:
        """Returns once all are here and intact."""
        total = sum(attachment.size for attachment in attachments)
        done = 0
        told_at = time.monotonic()
        await gate.tell(Reply(progress="receiving files"))
        for attachment in attachments:
            async with (
                self._turns[attachment.sha256],
                aclosing(self._receive(experiment, attachment, channel, gate)) as arriving,
            ):
                async for arrived in arriving:
                    if time.monotonic() - told_at > _NEWS_SECONDS:
                        told_at = time.monotonic()
                        await gate.tell(Reply(progress=f"receiving files, {(done + arrived) / total:.0%}"))
            done += attachment.size

    async def _receive(
        self, experiment: str, attachment: Attachment, channel: Any, gate: Gate
    ) -> AsyncGenerator[int, None]:
        """Yields how many of its bytes have arrived."""
        cache, sha256 = self._cache, attachment.sha256
        while not await asyncio.to_thread(cache.has, sha256):
            start = offset = cache.offset(sha256)
            request = DownloadRequest(experiment=experiment, sha256=sha256, offset=start)
            async with aclosing(_download(channel, request, attachment.name)) as chunks:
                async for chunk in chunks:
                    if offset + len(chunk) > attachment.size:
                        raise Refusal(f'A file of "{attachment.name}" is larger than the job says.', final=True)
                    await gate.write(partial(cache.write, sha256, offset, chunk))
                    offset += len(chunk)
                    yield offset
            await gate.record("received", file=attachment.name, sha256=sha256, bytes=offset - start)
            is_intact = await gate.write(partial(cache.finish, sha256))
            if not is_intact and start == 0:  # otherwise the earlier part may be what is damaged, so it starts again
                raise Refusal(f'A file of "{attachment.name}" is not the one that was approved.', final=True)

    def place(self, attachments: list[Attachment], folder: Path) -> None:
        """Lays them out under their names, as hard links. A sandbox then shows that folder and not the cache."""
        for attachment in attachments:
            path = folder / attachment.name / attachment.path
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.hardlink_to(self._cache.path(attachment.sha256))

    @contextmanager
    def folder_for_placing(self) -> Iterator[Path]:
        folder = self._placed / secrets.token_hex(8)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


async def _download(channel: Any, request: DownloadRequest, name: str) -> AsyncGenerator[bytes, None]:
    call = rpc.start_call(channel, EXPERIMENT_SERVICE, "Download", request)
    try:
        async for chunk in call:
            yield chunk
    except grpc.RpcError as raised:
        if isinstance(error := rpc.translate(raised, "The director"), Damaged):
            raise Refusal(f'A file of "{name}" cannot be fetched. {error}', final=True) from None
        raise
    finally:
        call.cancel()
