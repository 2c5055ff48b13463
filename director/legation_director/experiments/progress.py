"""What the rounds so far have come to: the best one, and who took part. No I/O."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from legation_director.experiments.rows import PooledNames, Row, metric_names, rows_that_count, undefined_metrics
from legation_shared.errors import InvalidArgument, choices
from legation_shared.experiments.job import digest_of
from legation_shared.experiments.metrics import as_number
from legation_shared.experiments.plan import Plan

Counts = dict[str, dict[str, int]]
Pairs = Collection[tuple[str, str]]
_SITES_NAMED = 8  # in one remark
_METRICS_NAMED = 16


@dataclass(frozen=True)
class Progress:
    """What a restarted director needs, beside the checkpoint of `round`."""

    round: int = 0
    best_round: int = 0
    best_value: float | None = None
    best_phase: str = ""
    """Where the metric of `best` comes from: "validate" once that has returned it, and until then "train"."""
    best_sites: list[str] = field(default_factory=list)
    """The sites that `best_value` is the mean over."""
    compared: int = 0
    """How many rounds were scored at just those sites."""
    states: dict[str, str] = field(default_factory=dict)
    """For each site, the key of its `site.state`."""
    data: dict[str, str] = field(default_factory=dict)
    """For each site, the fingerprints of the datasets that it began with."""
    metrics: dict[str, float] = field(default_factory=dict)
    answered: Counts = field(default_factory=dict)
    """By phase and site, the rounds in which it answered."""
    missed: Counts = field(default_factory=dict)
    """By phase and site, the rounds that went on without it though it was asked."""
    undefined: Counts = field(default_factory=dict)
    """By metric and site, the rounds in which it was NaN."""
    left_out: Counts = field(default_factory=dict)
    """By AUC and site, the rounds in which it did not count its scores to the end."""
    revocations: int = 0
    """The user's count of revoked keys at submit. A higher one means that the name has been revoked since."""
    evaluated: bool = False
    """Whether the first weights have been validated, for rounds=0."""
    patience_from: int = 0
    """Rounds up to this one do not count against `patience`."""
    sites: list[str] = field(default_factory=list)
    """Those of the last round, or of the submission."""
    cohort: str = ""
    """A digest of the sites, and of every change to them."""
    examples: dict[str, float] = field(default_factory=dict)
    """For SCAFFOLD, those of each site that has trained since the sites last changed."""
    results: list[int] = field(default_factory=list)
    """The size of each site's result in the last call."""
    resumed: str = ""
    """The id of the last request to resume."""
    resumable: bool = True
    """False if it ended in version 1, which then deleted what it needs to go on."""

    def to_json(self) -> str:
        return json.dumps(vars(self))

    def after(
        self, plan: Plan, rows: list[Row], pooled: PooledNames = (), left_out: Pairs = (), undefined: Pairs = ()
    ) -> "Progress":
        """The progress once the round with these metrics is done."""
        moved = replace(self, round=self.round + 1)._counted(plan, rows, pooled, left_out, undefined)
        return moved._with_best(plan, rows, pooled) if plan.best else moved

    def after_evaluating(
        self, plan: Plan, rows: list[Row], pooled: PooledNames, left_out: Pairs, undefined: Pairs
    ) -> "Progress":
        return replace(self, evaluated=True)._counted(plan, rows, pooled, left_out, undefined)

    def with_sites(self, sites: list[str]) -> "Progress":
        """Goes on with other sites, whose scores cannot be compared with the earlier ones."""
        cohort = digest_of([self.cohort, self.round, sites])[:32]
        return replace(self, sites=sites, cohort=cohort, examples={}, best_value=None, patience_from=self.round)

    def has_heard(self, site: str) -> bool:
        """Whether the site has trained or validated in any round."""
        return any(site in by_site for by_site in self.answered.values())

    def is_out_of_patience(self, plan: Plan) -> bool:
        return bool(plan.patience and self.round - max(self.best_round, self.patience_from) >= plan.patience)

    def _counted(
        self, plan: Plan, rows: list[Row], pooled: PooledNames, left_out: Pairs, undefined: Pairs
    ) -> "Progress":
        overall = [row for row in rows if row["site"] is None]
        answered = [(row["phase"], row["site"]) for row in rows if row["site"]]
        asked: set[tuple[str, str]] = set()
        for row in overall:
            sites = plan.sampled(self.round) if row["phase"] == "train" else plan.sites
            asked.update((row["phase"], site) for site in sites)
        return replace(
            self,
            metrics={name: as_number(row[name]) for row in overall for name in metric_names(row)},
            answered=_raised(self.answered, answered),
            missed=_raised(self.missed, sorted(asked - set(answered))),
            left_out=_raised(self.left_out, sorted(left_out)),
            undefined=_raised(self.undefined, sorted({*undefined_metrics(rows, pooled), *undefined})),
        )

    def scored_on(self, plan: Plan, rows: list[Row], pooled: PooledNames = ()) -> "Progress":
        """Takes the phase and the sites of the best score from these rows."""
        name = plan.best[0] if plan.best else ""
        validated = any(row["phase"] == "validate" and name in row for row in rows)
        phase = "validate" if validated else self.best_phase or "train"
        counted = rows_that_count([row for row in rows if row["phase"] == phase], name, pooled)
        return replace(self, best_phase=phase, best_sites=[row["site"] for row in counted], compared=self.round)

    def _with_best(self, plan: Plan, rows: list[Row], pooled: PooledNames) -> "Progress":
        """Takes this round as the best if it is.

        Only scores of one phase and the same sites are compared. A score over more sites starts afresh.
        """
        assert plan.best
        name, direction = plan.best
        if self.round == 1:
            _check_metric_exists(name, rows)
        scored = self.scored_on(plan, rows, pooled)
        if scored.best_phase != self.best_phase:
            afresh = replace(self, best_phase=scored.best_phase, best_round=0, best_value=None, best_sites=[])
            return afresh._with_best(plan, rows, pooled)
        overall = next(row for row in rows if (row["phase"], row["site"]) == (scored.best_phase, None))
        value = as_number(overall.get(name, math.nan))
        if math.isnan(value):
            return self
        if self.best_value is None or len(scored.best_sites) > len(self.best_sites):
            return replace(scored, best_round=self.round, best_value=value, compared=1)
        if scored.best_sites != self.best_sites:
            return self
        better = value > self.best_value if direction == "max" else value < self.best_value  # a tie is not
        if better:
            return replace(self, best_round=self.round, best_value=value, compared=self.compared + 1)
        return replace(self, compared=self.compared + 1)

    def keeps(self, plan: Plan, number: int) -> bool:
        return self.round - plan.keep_rounds < number <= self.round or 0 < number == self.best_round

    def remarks(self, plan: Plan) -> list[str]:
        """What a reader of the results must know: every way in which they cover less than was asked for."""
        found = []
        for phase, missed in self.missed.items():
            answered = self.answered.get(phase, {})
            shares = [
                f"{site} in {answered.get(site, 0)} of {answered.get(site, 0) + missed.get(site, 0)}"
                for site in sorted(answered | missed, key=lambda site: (-missed.get(site, 0), site))
            ]
            found.append(f"Not every site took part in every round of {phase}: {_some(shares)}.")
        for name, counts in list(self.undefined.items())[:_METRICS_NAMED]:
            found.append(f'"{name}" was NaN at {_rounds_by_site(counts)}, so its mean leaves that site out there.')
        for name, counts in list(self.left_out.items())[:_METRICS_NAMED]:
            found.append(
                f'"{name}" leaves out {_rounds_by_site(counts)}, which dropped out while the scores were counted.'
            )
        if plan.best and self.round:
            found += self._remarks_on_best(plan.best[0], plan.sites)
        return found

    def _remarks_on_best(self, name: str, sites: list[str]) -> Iterator[str]:
        if not self.best_round:
            yield f'There is no best round: no site gave a number for "{name}" over any examples.'
            return
        if absent := sorted(set(sites) - set(self.best_sites)):
            yield f'The best round, {self.best_round}, was scored on "{name}" without {_some(absent)}.'
        if self.compared < self.round:
            yield (
                f'Only {self.compared} of {self.round} rounds competed for best: the others lack "{name}" of '
                f"{self.best_phase} over the same sites."
            )


def _check_metric_exists(name: str, rows: list[Row]) -> None:
    """Catches a misspelt name in round 1, unless validate has returned nothing yet."""
    known = {known for row in rows for known in metric_names(row)}
    validated = [row for row in rows if row["phase"] == "validate"]
    if name not in known and (not validated or any(map(metric_names, validated))):
        raise InvalidArgument(f'best names the metric "{name}", which no site returned. {choices(name, sorted(known))}')


def _raised(counts: Counts, pairs: list[tuple[str, str]]) -> Counts:
    """A copy with one added for each pair of a key and a site."""
    raised = {key: dict(by_site) for key, by_site in counts.items()}
    for (key, site), count in Counter(pairs).items():
        by_site = raised.setdefault(key, {})
        by_site[site] = by_site.get(site, 0) + count
    return raised


def _rounds_by_site(counts: dict[str, int]) -> str:
    return _some([f"{site} in {count} round(s)" for site, count in sorted(counts.items())])


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _SITES_NAMED} more" if len(items) > _SITES_NAMED else ""
    return ", ".join(items[:_SITES_NAMED]) + more
