"""The one exchange: the director asks sites a question, and combines their answers. No I/O and no clock."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from legation_protos.v1.exchange_pb2 import Metric
from legation_shared.experiments.blobs import Blob
from legation_shared.experiments.weights import Layout

READY = "ready"
"""The operation of the first ask, which a site answers by having a worker with the approved code."""

Expected = Layout | range
"""One part of an answer: tensors that are finite wherever the part sent in its place is, or bytes of such a size."""


def exactly(size: int) -> range:
    """Expects that many bytes."""
    return range(size, size + 1)


@dataclass(frozen=True)
class Failure:
    text: str
    private: str = ""
    """May hold site data, so only the experiment's own user sees it."""
    withheld: str = ""
    """The id of a message that the site has kept back."""


@dataclass(frozen=True)
class Quorum:
    sites: int | None = None
    """How many answers are enough. None means all."""
    seconds: float | None = None
    """After this long, the ask ends with the answers that it has."""
    patient: bool = False
    """Whether it waits past `seconds` while those are too few."""


@dataclass(frozen=True)
class Ask:
    operation: str
    round: int
    sites: Sequence[str]
    quorum: Quorum
    common: Sequence[Blob] = ()
    """The parts that every site gets."""
    answer: Sequence[Expected] = ()
    is_masked: bool = False
    """Whether the answers are those of a masked sum, and so have no examples."""
    is_repeat: bool = False
    """Whether the sites go back to their states from before the last task that a worker ran."""


@dataclass(frozen=True)
class Answer:
    parts: Sequence[Blob] = ()
    examples: float = 0
    metrics: Sequence[Metric] = ()
    is_lost: bool = False


Answers = Mapping[str, Answer]
"""By site, in name order."""


@dataclass
class Tally:
    """Who has answered one ask."""

    sites: Collection[str]
    quorum: Quorum
    deadline: float = math.inf
    answered: set[str] = field(default_factory=set)
    failed: dict[str, Failure] = field(default_factory=dict)

    def awaits(self, site: str) -> bool:
        return site in self.sites and site not in self.answered and site not in self.failed

    def missing(self) -> list[str]:
        return [site for site in self.sites if self.awaits(site)]

    def verdict(self, away: Collection[str], now: float) -> Literal["wait", "close"] | Failure:
        """Whether the ask is over. Once it has enough answers, it does not wait for sites that are `away`."""
        needed = self.quorum.sites or len(self.sites)
        if len(self.sites) - len(self.failed) < needed:
            return self.failed[min(self.failed)]
        is_late = now >= self.deadline
        if len(self.answered) >= needed:
            return "close" if is_late or all(site in away for site in self.missing()) else "wait"
        if not is_late or self.quorum.patient:
            return "wait"
        return Failure(
            f"round_timeout ran out with answers from {len(self.answered)} of the {needed} sites needed. "
            f"Missing: {', '.join(self.missing())}. Raise round_timeout, or lower min_sites."
        )
