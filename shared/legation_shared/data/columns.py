"""A table as those outside its site know it."""

import json
from typing import Any, NamedTuple

import numpy as np

from legation_shared.data.samples import Rows, unstack
from legation_shared.errors import InvalidArgument
from legation_shared.extras import needing


class PublicColumn(NamedTuple):
    """The study's side of a column that a site's config names."""

    name: str
    type: str
    levels: list[str]
    """Empty where they were found in the files, and so stay at the site."""
    unit: str


def parse_public(columns: str) -> dict[str, PublicColumn]:
    """Takes a survey's `columns`."""
    return {entry[0]: PublicColumn(*entry) for entry in json.loads(columns or "[]")}


def frame_of(rows: Rows, known: dict[str, PublicColumn]) -> Any:
    """A DataFrame, in which a gap is NaN or NaT whatever the column's type."""
    with needing("tables"):
        import pandas as pd
    if not isinstance(rows, dict):
        raise InvalidArgument("to_pandas() needs a table, or samples that are dicts. Use batches(), or map to dicts.")
    columns = {}
    for name, column in rows.items():
        if name in known and known[name].levels:
            levels = pd.Index(known[name].levels)
            columns[name] = pd.Categorical.from_codes(levels.get_indexer(column), levels)
        elif isinstance(column, np.ndarray) and column.ndim == 1:
            columns[name] = column
        else:
            cells = column if isinstance(column, list) else unstack(column)
            columns[name] = pd.Series([None if isinstance(cell, str) and not cell else cell for cell in cells])
    return pd.DataFrame(columns, copy=False)
