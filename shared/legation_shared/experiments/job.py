"""What passes between the director, an envoy and its worker.

The envoy names an experiment and gets its `Proposal`. It answers "approved", gets the `Job`, and answers "ready".
From there each `Task` gets one `Reply`. "awaiting" and "stalled" may come before any answer, and "failed" or
"died" in its place. Each of these is one encoded value, followed by `size` bytes.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from legation_shared.encoding import encode
from legation_shared.experiments.tensors import Metadata
from legation_shared.experiments.weights import Entry, Form

MAIN_MODULE = "legation_experiment"
MAX_SOURCE_BYTES = 4 << 20
MAX_JOB_BYTES = 512 << 20
MAX_RESULT_BYTES = 2 << 30
MAX_METRICS = 256
MAX_METRIC_NAME = 128
MAX_TEXT = 64 << 10
ROW_KEYS = ("round", "phase", "site")

Phase = Literal["train", "validate", "run"]
Outcome = Literal["finished", "failed", "cancelled"]


@dataclass(frozen=True)
class Job:
    """All that a site needs to know of an experiment."""

    user: str
    name: str
    files: dict[str, str]
    """Source text by relative path."""
    functions: dict[Phase, str]
    """Their names in the main module."""
    datasets: dict[Phase, str]
    params: bytes
    seed: int
    deterministic: bool
    tensors: list[Entry]
    torch: bool
    metadata: Metadata = None
    origin: str = ""
    """Set by the director: a digest of the first weights, and of the settings that shape the later ones."""
    outline: str = ""
    """In a proposal, stands for params that are too large to hold before approval."""

    @property
    def form(self) -> Form:
        return Form(self.tensors, self.torch, self.metadata)

    def digest(self, any_params: bool = False) -> str:
        """What a site approves."""
        parts = [sorted(part.items()) for part in (self.files, self.functions, self.datasets)]
        covered = hashlib.sha256()
        for buffer in encode([self.user, parts, None if any_params else self.outline or self.params]):
            covered.update(buffer)
        return covered.hexdigest()


@dataclass(frozen=True)
class Task:
    phase: Phase
    round: int
    size: int
    """Of the weights."""
    reuse: bool
    """The weights are those of the last task, and do not follow."""
    state: str
    """The key of the `site.state` to start from, or "" for an empty one."""
    keep: list[str]
    """The keys that a restarted director might ask for."""


@dataclass(frozen=True)
class Reply:
    kind: Literal["awaiting", "stalled", "approved", "ready", "done", "failed", "died"]
    size: int = 0
    """Of the update or result."""
    metrics: dict[str, float] = field(default_factory=dict)
    state: str = ""
    text: str = ""
    """Holds no site data. With "awaiting" it is the digest, with "stalled" the cause or "" once that has passed,
    and with "ready" the datasets' fingerprints."""
    private: str = ""
    """An exception's message. Like `output`, it leaves the site only for users in `access.stream`."""
    output: str = ""


def listing(files: dict[str, str]) -> str:
    """The main module, then the user's own modules, as one text."""
    others = (f"\n\n# ---- {path} ----\n{text}" for path, text in files.items() if path != f"{MAIN_MODULE}.py")
    return files.get(f"{MAIN_MODULE}.py", "") + "".join(others)
