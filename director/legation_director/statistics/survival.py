"""Kaplan-Meier curves on a grid, and the log-rank test."""

from typing import Any

import numpy as np

from legation_director.statistics.asking import Asking, Findings, Sites
from legation_shared.statistics.questions import categories, columns_of


def kaplan_meier(sites: Sites) -> Asking[Findings]:
    """Its arrays have a row for each group, and a column for each time. What any site hides is NaN."""
    question = sites.question
    times = len(question.numbers)
    groups = len(categories(columns_of(question)[question.by])) + 1 if question.by else 1
    sums = yield from sites.sums()
    rows, hidden_test, hidden_times, hidden_groups, test = np.split(sums, np.cumsum([2, 1, times, groups]))
    is_kept = hidden_times == 0
    entering, events, unseen = (yield from sites.sums(is_kept)).reshape(groups, 3, is_kept.sum()).transpose(1, 0, 2)
    at_risk = entering - unseen
    with np.errstate(all="ignore"):
        survival = np.cumprod(1 - events / at_risk, axis=1)
        greenwood = np.cumsum(events / (at_risk * (at_risk - events)), axis=1)
    log_rank = np.full(2, np.nan) if hidden_test[0] else _log_rank(test.reshape(-1, groups))
    found = {"rows": rows, "log_rank": log_rank}
    for name, values in {"at_risk": entering, "events": events, "survival": survival, "greenwood": greenwood}.items():
        found[name] = np.full((groups, times), np.nan)
        found[name][:, is_kept] = np.where(hidden_groups[:, None] > 0, np.nan, values)
    return found


def _log_rank(sums: Any) -> Any:
    """The statistic and its degrees of freedom."""
    values, vectors = np.linalg.eigh(sums[1:])
    is_used = values > 1e-9 * max(values[-1], 1)
    statistic = ((sums[0] @ vectors[:, is_used]) ** 2 / values[is_used]).sum()
    return np.array([statistic if is_used.any() else np.nan, is_used.sum()])
