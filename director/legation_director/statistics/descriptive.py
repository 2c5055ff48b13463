"""Counts, Table 1 and quantiles. What any site hides is NaN."""

from typing import Any

import numpy as np

from legation_director.statistics.asking import Asking, Findings, Sites
from legation_shared.statistics.questions import categories, columns_of


def _shown(values: Any, hidden: Any) -> Any:
    return np.where(hidden > 0, np.nan, values)


def count(sites: Sites) -> Asking[Findings]:
    return {"count": (yield from sites.sums())}


def crosstab(sites: Sites) -> Asking[Findings]:
    return {"counts": _shown(*(yield from sites.sums()).reshape(2, -1))}


def histogram(sites: Sites) -> Asking[Findings]:
    counts, hidden = (yield from sites.sums()).reshape(2, -1)
    return {"counts": _shown(counts, hidden + (counts == 0))}


def describe(sites: Sites) -> Asking[Findings]:
    """Each array has a column for each group, one for the rows without a group, and one for all."""
    question, columns = sites.question, columns_of(sites.question)
    width = len(categories(columns[question.by])) + 2 if question.by else 2
    subjects = [columns[name] for name in question.subjects]
    rows = (yield from sites.sums()).reshape(-1, width)
    found: Findings = {"rows": _shown(rows[0], rows[1]), "levels": {}}
    start = 2  # after the counts of rows, and whether they are hidden
    for column in [column for column in subjects if column.levels]:
        height = len(column.levels) + 2
        values, hidden = rows[start : start + 2 * height].reshape(2, height, width)
        start += 2 * height
        found["levels"][column.name] = _shown(values, hidden)[:-1]
    size, total, hidden, gaps, hidden_gaps = rows[start:].reshape(-1, 5, width).transpose(1, 0, 2)
    with np.errstate(all="ignore"):
        rough = np.where(size > 0, total / size, 0)
        deviations, squares = (yield from sites.sums(rough)).reshape(-1, 2, width).transpose(1, 0, 2)
        mean = rough + deviations / size
        spread = np.sqrt(np.maximum(squares - deviations**2 / size, 0) / (size - 1))
    return found | {"mean": _shown(mean, hidden), "sd": _shown(spread, hidden), "gaps": _shown(gaps, hidden_gaps)}


def quantiles(sites: Sites) -> Asking[Findings]:
    """Interpolates between the edges of the sites' bins."""
    yield from sites.sums()
    told = sites.plain[:1] if sites.question.roster else sites.plain
    fewest = max(own[0] for own in told)
    curves = [own[1:].reshape(-1, 2).T for own in told]
    edges = np.unique(np.concatenate([curve[0] for curve in curves]))
    # Where many rows share a value, an edge has two counts: below it, and up to it.
    below = sum(-np.interp(-edges, -curve[0][::-1], -curve[1][::-1]) for curve in curves)
    up_to = sum(np.interp(edges, *curve) for curve in curves)
    ranks = np.column_stack([below, up_to]).ravel()
    wanted = np.array(sites.question.numbers) * ranks[-1]
    is_near_an_end = np.minimum(wanted, ranks[-1] - wanted) < fewest * len(told)
    return {"quantiles": _shown(np.interp(wanted, ranks, edges.repeat(2)), is_near_an_end)}
