"""A table as statistics see it: numbers only, and for each row a key that outlasts a new export."""

import hashlib
from typing import Any

import numpy as np

from legation_envoy.readers.grouping import plain_key
from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.conversion import Values
from legation_shared.order.permutation import scrambled

_USABLE = ("number", "levels", "date")


def analysed(columns: list[Values], rows: Any) -> dict[str, Any]:
    """For these rows: "columns" has each one's type, levels and floats, "keys" their keys, and "patients" an id."""
    columns = sorted(columns, key=lambda values: folded(values.column.name))
    usable = {
        v.column.name: (v.column.type, list(v.column.levels), _floats(v)[rows])
        for v in columns
        if v.column.type in _USABLE
    }
    ids = [_hashes(values.data[rows]) for values in columns if values.column.type == "id"]
    # A row without an id is known by its values.
    keys = np.zeros(len(rows), np.uint64)
    for part in ids or [(floats + 0.0).view(np.uint64) for *_, floats in usable.values()]:
        keys = scrambled(keys ^ part) + np.uint64(1)
    patients = min(ids, key=lambda own: len(np.unique(own)), default=None)
    return {"columns": usable, "keys": scrambled(keys + _repeats(keys)), "patients": patients}


def _floats(values: Values) -> Any:
    """Levels by their number, dates as days, and NaN for a gap, whatever the samples hold for one."""
    return np.where(values.gaps, np.nan, values.data.astype(float))


def _hashes(ids: Any) -> Any:
    digests = (hashlib.blake2b(plain_key(text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), np.uint64)


def _repeats(keys: Any) -> Any:
    """For each key, how often it has come before."""
    order = keys.argsort(kind="stable")
    ranked = keys[order]
    repeats = np.empty(len(keys), np.uint64)
    repeats[order] = np.arange(len(keys)) - ranked.searchsorted(ranked)
    return repeats
