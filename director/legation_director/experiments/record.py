"""One experiment as the director knows it, and the files in its folder."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from legation_director.experiments.progress import Progress
from legation_director.experiments.rounds import Failure
from legation_shared.checksums import Checksum
from legation_shared.encoding import decode
from legation_shared.experiments.blobs import Blob, StoredBlob
from legation_shared.experiments.job import Job, Outcome
from legation_shared.experiments.parsing import parse_job
from legation_shared.experiments.plan import Plan
from legation_shared.experiments.weights import Form, Layout

JOB_FILE = "job"


def weights_file(number: int) -> str:
    return f"weights-{number}.safetensors"


def slots_file(number: int) -> str:
    """Holds the server optimiser's state after that round."""
    return f"slots-{number}"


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

    def result_file(self, site: str) -> str:
        return f"result-{self.plan.sites.index(site)}"

    def open(self, name: str, size: int | None = None) -> Blob:
        """A committed file, or its last `size` bytes."""
        return StoredBlob.open(self.folder / name, self.files.get(name), size)

    def job(self) -> Job:
        return parse_job(decode(b"".join(self.open(JOB_FILE).chunks())))

    @cached_property
    def form(self) -> Form:
        """Kept, as the job with its params may be large."""
        return self.job().form

    def weights(self, number: int) -> Blob:
        return self.open(weights_file(number), Layout(self.form.tensors).size)

    def sweep(self) -> None:
        """Deletes the checkpoints that a crash left behind: those no longer kept, and those not yet committed."""
        for path in self.folder.glob("*"):
            found = re.fullmatch(r"weights-(\d+)\.safetensors|slots-(\d+)", path.name)
            if not found or path.name in self.files:
                continue
            number = int(found[1] or found[2])
            if number <= self.progress.round + 2 and not self._is_needed(path.name, number):  # two may be under way
                path.unlink(missing_ok=True)

    def _is_needed(self, name: str, number: int) -> bool:
        if name == weights_file(number):
            return self.progress.keeps(self.plan, number)
        return number == self.progress.round and not self.outcome
