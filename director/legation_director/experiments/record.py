"""One experiment as the director knows it, and the files in its folder."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from legation_director.experiments.exchange import Failure
from legation_director.experiments.progress import Progress
from legation_shared.checksums import Checksum
from legation_shared.encoding import decode
from legation_shared.experiments.blobs import Blob, JoinedBlob, StoredBlob
from legation_shared.experiments.forms import Form
from legation_shared.experiments.job import Job, Outcome
from legation_shared.experiments.plan import Plan

JOB_FILE = "job"
FIRST_WEIGHTS = "first-weights.safetensors"


def weights_file(number: int) -> str:
    return f"weights-{number}.safetensors"


def slots_file(number: int) -> str:
    """Holds the server optimiser's state after that round."""
    return f"slots-{number}"


def results_file(number: int) -> str:
    """Holds the sites' results of that call, end to end."""
    return f"results-{number}"


@dataclass
class Record:
    id: str
    name: str
    user: str
    plan: Plan
    folder: Path
    progress: Progress
    outcome: Outcome | None = None
    failure: Failure | None = None
    files: dict[str, Checksum] = field(default_factory=dict)
    """Those that are committed, by name."""
    shares: dict[str, int] = field(default_factory=dict)
    """The users who may read it, each with their count of revoked keys at the time."""

    def open(self, name: str, size: int | None = None) -> Blob:
        """A committed file, or its last `size` bytes."""
        return StoredBlob.open(self.folder / name, self.files.get(name), size)

    def job(self) -> Job:
        return Job.from_stored(decode(b"".join(self.open(JOB_FILE).chunks())))

    @cached_property
    def form(self) -> Form:
        """Kept, as the job with its params may be large."""
        return self.job().form

    def has_weights(self, number: int) -> bool:
        return self.progress.keeps(self.plan, number) or (number == 0 and FIRST_WEIGHTS in self.files)

    def weights(self, number: int) -> Blob:
        name = FIRST_WEIGHTS if number == 0 and FIRST_WEIGHTS in self.files else weights_file(number)
        return self.open(name, self.form.layout.size)

    def results(self) -> tuple[list[int], Blob]:
        """Those of the last call: the size of each site's, and their bytes."""
        if self.progress.results:
            return self.progress.results, self.open(results_file(self.progress.round))
        parts = [self.open(f"result-{at}") for at in range(len(self.plan.sites))]  # as version 1 has them
        return [part.size for part in parts], JoinedBlob(parts)

    def sweep(self) -> None:
        """Deletes the checkpoints that a crash left behind: those no longer kept, and those not yet committed."""
        for path in self.folder.glob("*"):
            found = re.fullmatch(r"weights-(\d+)\.safetensors|(?:slots|results)-(\d+)", path.name)
            if not found or path.name in self.files:
                continue
            number = int(found[1] or found[2])
            if number <= self.progress.round + 2 and not self._is_needed(path.name, number):  # two may be under way
                path.unlink(missing_ok=True)

    def _is_needed(self, name: str, number: int) -> bool:
        if name == weights_file(number):
            return self.progress.keeps(self.plan, number)
        return number == self.progress.round
