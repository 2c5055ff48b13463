"""The proposals that a site's operator can review: a file for each experiment under way."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from legation_shared.checksums import checked_content, write_checked
from legation_shared.encoding import decode, encode
from legation_shared.errors import Damaged, InvalidArgument
from legation_shared.experiments.parsing import ID_PATTERN, parse_job
from legation_shared.experiments.proposals import Proposal


class Requests:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "requests"

    def add(self, experiment: str, proposal: Proposal) -> None:
        write_checked(self._folder / experiment, encode(proposal.fields()))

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


def _parse(path: Path, data: bytes) -> Proposal:
    if int.from_bytes(data[:8], "little") == len(data):  # version 1 is a whole job, which begins with its size
        return Proposal.of(parse_job(decode(data)), revocations=0)
    return Proposal.parse(decode(checked_content(path, data)))
