"""The rules of rounds, without I/O or a clock."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Row = dict[str, Any]


@dataclass(frozen=True)
class Failure:
    text: str
    private: str = ""
    """May hold site data, so only the experiment's own user sees it."""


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
