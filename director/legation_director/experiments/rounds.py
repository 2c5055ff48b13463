"""The rules of rounds, without I/O or a clock."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from legation_director.experiments.strategies import build_strategy
from legation_shared.errors import InvalidArgument, choices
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
        if fewest < (needed := build_strategy(*self.strategy).fewest_sites()):
            raise InvalidArgument(f"{self.strategy[0]} needs {needed} sites in a round, but one may have {fewest}.")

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
        if counted := [row for row in rows if name in row and row["num_examples"]]:
            total = sum(row["num_examples"] for row in counted)
            overall[name] = sum(row[name] * row["num_examples"] for row in counted) / total
    overall["num_examples"] = sum(row["num_examples"] for row in rows)
    return [{"round": number, "phase": phase, **row} for row in (*rows, overall)]


@dataclass(frozen=True)
class Progress:
    """What a restarted director needs, beside the checkpoint of `round`."""

    round: int = 0
    best_round: int = 0
    best_value: float | None = None
    states: dict[str, str] = field(default_factory=dict)
    """For each site, the key of its `site.state`."""
    data: dict[str, str] = field(default_factory=dict)
    """For each site, the fingerprints of the datasets that it began with."""
    metrics: dict[str, float] = field(default_factory=dict)

    def after(self, plan: Plan, rows: list[Row], states: dict[str, str]) -> "Progress":
        """Where train and validate give a metric of one name, validate's counts. Ties keep the earlier round."""
        overall = {key: value for row in rows if row["site"] is None for key, value in row.items()}
        metrics = {key: overall[key] for key in overall if key not in ("round", "phase", "site", "num_examples")}
        moved = replace(self, round=self.round + 1, states=dict(states), metrics=metrics)
        if plan.best is None:
            return moved
        name, direction = plan.best
        if name not in metrics:
            if self.round:
                return moved
            raise InvalidArgument(f'best names the metric "{name}", which no site returned. {choices(name, metrics)}')
        sign = 1 if direction == "max" else -1
        if math.isnan(metrics[name]) or (
            self.best_value is not None and sign * metrics[name] <= sign * self.best_value
        ):
            return moved
        return replace(moved, best_round=moved.round, best_value=metrics[name])

    def keeps(self, plan: Plan, number: int) -> bool:
        return self.round - plan.keep_rounds < number <= self.round or 0 < number == self.best_round
