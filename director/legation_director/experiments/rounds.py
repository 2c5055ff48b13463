"""The rules of rounds, without I/O or a clock."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from legation_director.experiments.strategies import build_strategy
from legation_shared.errors import InvalidArgument
from legation_shared.order.permutation import Permutation, derive_seed

Row = dict[str, Any]
Count = Annotated[int, pydantic.Field(ge=1, le=10**8)]


@dataclass(frozen=True)
class Failure:
    text: str
    private: str = ""
    """May hold site data, so only the experiment's own user sees it."""


@dataclass(frozen=True)
class Plan:
    """What the director alone needs to know of an experiment."""

    sites: Annotated[list[str], pydantic.Field(min_length=1)]
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64)]
    rounds: Count = 1
    strategy: tuple[str, dict[str, float]] = ("FedAvg", {})
    fraction: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0
    min_sites: Count | None = None
    round_timeout: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = None
    best: tuple[str, Literal["min", "max"]] | None = None
    keep_rounds: Count = 1

    def __post_init__(self) -> None:
        fewest = self.min_sites or self.per_round
        if fewest > self.per_round:
            raise InvalidArgument(f"min_sites is {fewest}, but a round has only {self.per_round} site(s). Lower it.")

    def check_new(self, validates: bool) -> None:
        """Refuses a plan that cannot give what it asks for. Plans that are already stored are not held to this."""
        build_strategy(*self.strategy).check_sites(self.min_sites or self.per_round)
        if self.best and not validates and self.per_round < len(self.sites):
            raise InvalidArgument(
                "With fraction, each round's training metrics come from other sites, so best cannot compare them. "
                "Add a validate function, which all sites run."
            )

    @property
    def per_round(self) -> int:
        return max(1, math.ceil(self.fraction * len(self.sites) - 1e-9))

    def sampled(self, number: int) -> list[str]:
        if self.per_round == len(self.sites):
            return self.sites
        order = Permutation(len(self.sites), derive_seed(self.seed, "sites"), number)
        return sorted(self.sites[at] for at in order(np.arange(self.per_round)))


@dataclass
class Tally:
    """Who has answered in one phase of a round."""

    sites: Collection[str]
    min_sites: int | None
    deadline: float = math.inf
    answered: set[str] = field(default_factory=set)
    failed: dict[str, Failure] = field(default_factory=dict)

    def awaits(self, site: str) -> bool:
        return site in self.sites and site not in self.answered and site not in self.failed

    def missing(self) -> list[str]:
        return [site for site in self.sites if self.awaits(site)]

    def verdict(self, away: Collection[str], now: float) -> Literal["wait", "close"] | Failure:
        needed = self.min_sites or len(self.sites)
        if len(self.sites) - len(self.failed) < needed:
            return self.failed[min(self.failed)]
        if len(self.answered) >= needed:
            return "close" if now >= self.deadline or all(site in away for site in self.missing()) else "wait"
        if now < self.deadline:
            return "wait"
        return Failure(
            f"round_timeout ran out with answers from {len(self.answered)} of the {needed} sites needed. "
            f"Missing: {', '.join(self.missing())}. Raise round_timeout, or lower min_sites."
        )


def metric_rows(number: int, phase: str, by_site: Mapping[str, dict[str, float]]) -> list[Row]:
    """A row for each site, then one, with the site None, of their means weighted by examples."""
    rows: list[Row] = [{"site": site, **by_site[site]} for site in sorted(by_site)]
    overall: Row = {"site": None}
    for name in dict.fromkeys(name for site in sorted(by_site) for name in by_site[site]):
        if counted := rows_that_count(rows, name):
            total = sum(row["num_examples"] for row in counted)
            overall[name] = sum(row[name] * row["num_examples"] for row in counted) / total
        elif any(name in row and row["num_examples"] for row in rows):
            overall[name] = math.nan
    overall["num_examples"] = sum(row["num_examples"] for row in rows)
    return [{"round": number, "phase": phase, **row} for row in (*rows, overall)]


def rows_that_count(rows: list[Row], name: str) -> list[Row]:
    """The rows of the sites that enter a metric's mean: those with examples, and a value that is not NaN."""
    return [row for row in rows if row["site"] and row["num_examples"] and not math.isnan(row.get(name, math.nan))]
