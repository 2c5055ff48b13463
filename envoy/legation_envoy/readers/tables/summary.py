"""What `legation envoy check` shows of a table's columns. It stays at the site."""

import numpy as np

from legation_envoy.readers.tables.conversion import Values
from legation_shared.text import Grid

_LEVELS_SHOWN = 30


def summarise(columns: list[Values]) -> list[str]:
    rows = [(v.column.name, v.column.source, v.column.type, f"{v.gaps.sum():,}", _values(v)) for v in columns]
    return Grid(("column", "from", "type", "missing", "range or levels"), rows).text().splitlines()


def _values(values: Values) -> str:
    column, data = values.column, values.data[~values.gaps]
    if column.levels:
        counts = np.bincount(data, minlength=len(column.levels))
        shown = [f"{level} ({count:,})" for level, count in zip(column.levels[:_LEVELS_SHOWN], counts, strict=False)]
        return ", ".join(shown) + (f", of {len(counts):,} levels" if len(counts) > _LEVELS_SHOWN else "")
    if column.type in ("id", "text"):
        return f"{len(set(data)):,} different"
    if column.type == "other" or not len(data):
        return ""
    if column.type == "date":
        return f"{data.min()} to {data.max()}"
    return f"{data.min():.12g} to {data.max():.12g} {column.unit}"
