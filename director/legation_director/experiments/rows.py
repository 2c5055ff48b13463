"""Metrics as they are stored and shown: a row for each round, phase and site."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from legation_shared.experiments.metrics import ROW_KEYS

Row = dict[str, Any]
PooledNames = Collection[tuple[str, str]]
"""The phase and the name of each metric that is not a mean."""


def metric_names(row: Row) -> list[str]:
    return [name for name in row if name not in (*ROW_KEYS, "num_examples")]


def rows_that_count(rows: list[Row], name: str, pooled: PooledNames = ()) -> list[Row]:
    """The rows of the sites that enter a metric. A mean takes those with examples, and a value that is not NaN."""
    given = [row for row in rows if row["site"] and name in row]
    return [
        row for row in given if _is_pooled(row, name, pooled) or (row["num_examples"] and not math.isnan(row[name]))
    ]


def _is_pooled(row: Row, name: str, pooled: PooledNames) -> bool:
    return bool(pooled) and (row["phase"], name) in pooled


def undefined_metrics(rows: list[Row], pooled: PooledNames = ()) -> Iterator[tuple[str, str]]:
    """Each mean that leaves out a site with examples, as its value there is NaN, with that site."""
    for row in rows:
        if row["site"] and row["num_examples"]:
            for name in metric_names(row):
                if not _is_pooled(row, name, pooled) and math.isnan(row[name]):
                    yield name, row["site"]
