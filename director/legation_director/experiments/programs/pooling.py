"""Combines the sites' metrics: plain numbers by their mean, and those of `legation.metrics` as if pooled."""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from legation_director.experiments.exchange import Answers, Ask
from legation_director.experiments.programs.ranking import Ranges, count_openly, pooled_areas
from legation_director.experiments.rows import Row, rows_that_count
from legation_protos.v1.exchange_pb2 import Metric
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.metrics import KINDS, Value

BySite = dict[str, Metric]


class Scores(NamedTuple):
    rows: list[Row]
    pooled: set[tuple[str, str]]
    left_out: set[tuple[str, str]]
    """Each AUC whose scores a site did not count to the end, with that site."""
    undefined: frozenset[tuple[str, str]] = frozenset()
    """Each mean that was NaN somewhere that its rows do not show, with words for where."""

    def joined(self, other: "Scores") -> "Scores":
        return Scores(
            self.rows + other.rows,
            self.pooled | other.pooled,
            self.left_out | other.left_out,
            self.undefined | other.undefined,
        )


def pool(ask: Ask, answers: Answers) -> Generator[Ask, Answers, Scores]:
    """Returns a row for each site, then one, with the site None, for all of them."""
    answers = _without_empty_sums(answers)
    metrics: dict[str, BySite] = {}
    for site, answer in answers.items():
        for metric in answer.metrics:
            metrics.setdefault(metric.name, {})[site] = metric
    kinds = {name: _common_kind(ask, name, by_site) for name, by_site in metrics.items()}
    ranges = {name: Ranges.coarse(metrics[name]) for name in metrics if kinds[name] == "AUC"}
    with_scores = sorted({site for name in ranges for site in metrics[name]})
    areas, ranked = yield from pooled_areas(ask, ranges, with_scores, count_openly)

    rows: list[Row] = []
    for site, answer in answers.items():
        counted = [metric for metric in answer.metrics if metric.kind != "AUC" or site in ranked]
        rows.append({"site": site, "num_examples": answer.examples} | {m.name: _value_here(m) for m in counted})
    overall: Row = {"site": None, "num_examples": sum(answer.examples for answer in answers.values())}
    for name, kind in kinds.items():
        if kind == "AUC":
            overall[name] = areas[name]
        elif kind:
            overall[name] = KINDS[kind].value_of(np.sum([m.statistics for m in metrics[name].values()], axis=0))
        elif any(answers[site].examples for site in metrics[name]):
            overall[name] = _mean(rows_that_count(rows, name), name)
    rows = [{"round": ask.round, "phase": ask.operation, **row} for row in (*rows, overall)]
    left_out = {(name, site) for name in areas for site in metrics[name].keys() - ranked}
    return Scores(rows, {(ask.operation, name) for name, kind in kinds.items() if kind}, left_out)


def _without_empty_sums(answers: Answers) -> Answers:
    """Drops the plain 0 that `sum` over no batches gives at one site, where the others give a pooled metric."""
    pooled = {metric.name for answer in answers.values() for metric in answer.metrics if metric.kind}
    kept = dict(answers)
    for site, answer in answers.items():
        if not answer.examples:
            kept[site] = replace(answer, metrics=[m for m in answer.metrics if m.kind or m.name not in pooled])
    return kept


def _common_kind(ask: Ask, name: str, by_site: BySite) -> str:
    forms = {_form(metric): site for site, metric in by_site.items()}
    if len(forms) > 1:
        found = " and ".join(f'{form} at site "{site}"' for form, site in forms.items())
        raise InvalidArgument(f'Round {ask.round}, {ask.operation}: "{name}" is {found}. Return one kind everywhere.')
    return next(iter(by_site.values())).kind


def _form(metric: Metric) -> str:
    if metric.kind == "Confusion":
        return f"a Confusion of {math.isqrt(len(metric.statistics))} classes"
    return f"a metrics.{metric.kind}" if metric.kind else "a plain number"


def _value_here(metric: Metric) -> Value:
    if metric.kind in ("", "AUC"):
        return metric.value
    return KINDS[metric.kind].value_of(np.array(metric.statistics))


def _mean(rows: list[Row], name: str) -> float:
    """Weighted by examples."""
    total = sum(row["num_examples"] for row in rows)
    return float(sum(row[name] * row["num_examples"] for row in rows) / total) if rows else math.nan
