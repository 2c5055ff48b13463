"""The proposals that a site's operator can review, and those that have been decided."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.checksums import checked_content, write_checked
from legation_shared.encoding import decode
from legation_shared.errors import Damaged, InvalidArgument
from legation_shared.experiments.job import ID_PATTERN, Job
from legation_shared.experiments.proposals import Proposal
from legation_shared.wire.framing import Incoming, framed, unframed


class Requests:
    """A file for each experiment under way."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "requests"

    def add(self, experiment: str, proposal: Proposal) -> None:
        _write(self._folder / experiment, proposal)

    def keep_only(self, experiments: Collection[str]) -> None:
        """Removes the others. The director sends a proposal again whenever it is needed."""
        for path in self._folder.glob(ID_PATTERN):
            if path.name not in experiments:
                path.unlink(missing_ok=True)

    def read(self) -> Iterator[Proposal | Damaged]:
        """Yields them one at a time, with an error in place of each that cannot be read."""
        for path in sorted(self._folder.glob(ID_PATTERN)):
            with suppress(FileNotFoundError):
                try:
                    yield _parse(path, path.read_bytes())
                except (Damaged, InvalidArgument):
                    yield Damaged(f"{path} is damaged. Restart the envoy, which then fetches that request again.")


class Sources:
    """Each proposal that has been decided, under its digest and for good."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "sources"

    def add(self, digest: str, proposal: Proposal) -> None:
        _write(self._folder / digest, proposal)

    def digests(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob(ID_PATTERN * 2))

    def get(self, digest: str) -> Proposal | None:
        path = self._folder / digest
        return _parse(path, path.read_bytes()) if path.exists() else None


def _write(path: Path, proposal: Proposal) -> None:
    write_checked(path, [framed(proposal.to_message()), proposal.job.params])


def _parse(path: Path, data: bytes) -> Proposal:
    if int.from_bytes(data[:8], "little") == len(data):  # version 1 is a whole job, which begins with its size
        job = Job.from_stored(decode(data))
        job.check()
        return Proposal.of(job, operations=list(job.functions))
    content = Incoming(iter([checked_content(path, data)]))
    message = unframed(pb.Proposal, content.frame())
    return Proposal.from_message(message, bytes(content.read(message.job.params_size)))
