"""What the driver needs of a program."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Protocol

from legation_director.experiments.exchange import Answers, Ask
from legation_director.experiments.progress import Progress
from legation_director.experiments.rows import Row
from legation_shared.experiments.blobs import Blob

Allocate = Callable[[str, int, bytes], Blob]
"""Gives an empty blob for a file of the round, from its name, size and header. Without a name it is not kept."""


@dataclass(frozen=True)
class State:
    """What a round starts from."""

    progress: Progress
    weights: Blob
    slots: Blob | None = None
    """What the strategy remembers."""
    call: Blob | None = None
    """The params of the call that the round answers."""


@dataclass(frozen=True)
class Report:
    """What is stored of a round."""

    rows: list[Row]
    files: dict[str, tuple[bytes, Blob]] = field(default_factory=dict)
    """For each name, a header and the bytes."""


Round = Generator[Ask, Answers, tuple[State, Report]]


class Program(Protocol):
    operations: list[str]
    """Those of the job that it asks for."""
    slots_size: int

    def is_done(self, progress: Progress) -> bool: ...

    def round(self, state: State) -> Round:
        """Raises InvalidArgument if the answers cannot be combined."""
        ...
