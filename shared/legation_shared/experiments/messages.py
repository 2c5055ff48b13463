"""What passes between the director, an envoy and its worker.

The envoy names an experiment and gets its `Job`. It answers "awaiting" any number of times, then "ready".
From there each `Task` gets one `Reply`. "failed" or "died" may come in place of any answer. Each of these
is one encoded value, followed by `size` bytes.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from legation_shared.encoding import encode
from legation_shared.experiments.weights import Entry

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

    def digest(self, any_params: bool = False) -> str:
        """What a site approves."""
        parts = [sorted(part.items()) for part in (self.files, self.functions, self.datasets)]
        covered = hashlib.sha256()
        for buffer in encode([self.user, parts, None if any_params else self.params]):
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
    kind: Literal["awaiting", "ready", "done", "failed", "died"]
    size: int = 0
    """Of the update or result."""
    metrics: dict[str, float] = field(default_factory=dict)
    state: str = ""
    text: str = ""
    """Holds no site data. With "awaiting" it is the digest, and with "ready" the datasets' fingerprints."""
    private: str = ""
    """An exception's message. Like `output`, it leaves the site only for users in `access.stream`."""
    output: str = ""


def listing(files: dict[str, str]) -> str:
    """The main module, then the user's own modules, as one text."""
    others = (f"\n\n# ---- {path} ----\n{text}" for path, text in files.items() if path != f"{MAIN_MODULE}.py")
    return files.get(f"{MAIN_MODULE}.py", "") + "".join(others)
