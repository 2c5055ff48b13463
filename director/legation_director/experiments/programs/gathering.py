"""The two ways to put a task to the sites and get its results: each site's own, or only their masked sum."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol

from legation_director.experiments.exchange import Answers, Ask
from legation_director.experiments.programs.pooling import Scores, pool
from legation_director.experiments.rows import Row
from legation_shared.experiments.aggregation import Update


class Gathered(NamedTuple):
    parts: Sequence[Sequence[Update]]
    """For each part of the answer, the updates to combine."""
    counts: Sequence[float]
    """The examples behind each update."""
    examples: dict[str, float]
    """By site. Under masks, each is given the mean."""
    scoring: Generator[Ask, Answers, Scores]
    """Combines the metrics, which may take further asks."""


class Gathering(Protocol):
    def gather(self, ask: Ask) -> Generator[Ask, Answers, Gathered]: ...

    def shown(self, rows: list[Row]) -> list[Row]:
        """Picks the rows that are stored."""


class OpenGathering:
    def gather(self, ask: Ask) -> Generator[Ask, Answers, Gathered]:
        answers = yield ask
        parts = [[answer.parts[at] for answer in answers.values()] for at in range(len(ask.answer))]
        examples = {site: answer.examples for site, answer in answers.items()}
        return Gathered(parts, list(examples.values()), examples, pool(ask, answers))

    def shown(self, rows: list[Row]) -> list[Row]:
        return rows
