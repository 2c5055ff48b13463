"""The files that experiments deliver. Each user has their own, so that a hash tells nobody what others hold."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from legation_protos.v1.experiments_pb2 import FilePart
from legation_shared.errors import Damaged, InvalidArgument, NotFound, Unavailable
from legation_shared.experiments.file_cache import FileCache
from legation_shared.experiments.job import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, Job
from legation_shared.wire.flow import CHUNK_BYTES, Inflow

UNUSED_SECONDS = 7 * 86400  # for which an upload that no experiment names is kept


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "files"
        self._caches: dict[str, FileCache] = {}

    def _of(self, user: str) -> FileCache:
        if user not in self._caches:
            self._caches[user] = FileCache(self._folder / user)
        return self._caches[user]

    async def lacking(self, user: str, wanted: Collection[FilePart]) -> list[FilePart]:
        """Those that are not here whole, each with the offset to go on from."""
        if len(wanted) > MAX_ATTACHMENTS:
            raise InvalidArgument(f"Asked about {len(wanted):,} files; the limit is {MAX_ATTACHMENTS:,}.")
        cache = self._of(user)

        def look() -> list[FilePart]:
            parts = [part for part in wanted if not cache.has(part.sha256)]
            return [FilePart(sha256=p.sha256, size=p.size, offset=min(cache.offset(p.sha256), p.size)) for p in parts]

        return await asyncio.to_thread(look) if wanted else []

    async def receive(self, user: str, inflow: Inflow) -> None:
        cache = self._of(user)
        while await inflow.has_more():
            part = await inflow.message(FilePart)
            if part.size > MAX_ATTACHED_BYTES:
                raise InvalidArgument(f"A file has {part.size:,} bytes; the limit is {MAX_ATTACHED_BYTES:,}.")
            if part.offset > part.size:
                raise InvalidArgument(f"A file of {part.size:,} bytes is sent from byte {part.offset:,} on.")
            offset = part.offset
            async for piece in inflow.pieces(part.size - part.offset):
                await asyncio.to_thread(cache.write, part.sha256, offset, piece)
                offset += len(piece)
            if not await asyncio.to_thread(cache.finish, part.sha256):
                raise InvalidArgument("A file changed while it was sent. Submit again once nothing writes to it.")

    async def require(self, job: Job) -> None:
        if await self.lacking(job.user, [FilePart(sha256=attachment.sha256) for attachment in job.attachments]):
            raise NotFound("The director lacks one of the experiment's files. Submit again, which sends it.")

    async def send(self, user: str, sha256: str, offset: int) -> AsyncIterator[bytes]:
        cache = self._of(user)
        if not await asyncio.to_thread(cache.has, sha256):
            raise Damaged("The director's copy is missing or damaged. Submitting the same files again restores it.")
        with open(cache.path(sha256), "rb", buffering=0) as file:
            file.seek(offset)
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk

    @contextmanager
    def used_once(self, user: str, sha256: str, offset: int) -> Iterator[Inflow]:
        """Yields a file's bytes from an offset on, and then removes it, unless the caller will try again."""
        path = self._of(user).path(sha256)
        try:
            yield Inflow(self.send(user, sha256, offset))
        except Unavailable:
            raise
        except Exception:
            path.unlink(missing_ok=True)
            raise
        path.unlink(missing_ok=True)

    async def tidy(self, user: str, needed: Collection[str], freed: Iterable[str] = ()) -> None:
        """Removes the files that are not `needed`: those just `freed` at once, and others once they are old."""
        await asyncio.to_thread(self._of(user).remove_unused, needed, UNUSED_SECONDS, set(freed))
