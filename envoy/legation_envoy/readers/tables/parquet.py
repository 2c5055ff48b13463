"""Parquet files, whose columns keep their types."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.sheets import Cells, Sheet, as_numpy
from legation_shared.errors import ConfigError


def read_parquet(path: Path) -> Sheet:
    try:
        with open(path, "rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(f"Cannot read {path}: {error} Check that it is a whole Parquet file.") from None
    kept = [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")]  # from pandas
    names = [table.column_names[at] for at in kept]
    if "" in names or len(set(map(folded, names))) < len(names):
        raise ConfigError(
            f"{path} has columns whose names are empty or differ only in letter case. Give each a name of its own."
        )
    return Sheet(str(path), names, [Cells(_plain(table.column(at)), typed=True) for at in kept], len(table))


def _plain(column: Any) -> Any:
    """The same values, with one Arrow type for all kinds of text, and times in UTC."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("ns" if kind.unit == "ns" else "us"))
    if getattr(kind, "extension_name", "") in ("arrow.uuid", "arrow.json"):
        return pa.chunked_array([[None if value is None else str(value) for value in column.to_pylist()]], pa.string())
    return column.cast(pa.string()) if _is_text(kind) else column


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(test(kind) for test in tests)


def is_time(kind: Any) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_served_as_stored(kind: Any) -> bool:
    """Whether it is bytes, a time, or a list of numbers or text."""
    if _is_list(kind):
        return _is_text(kind.value_type) or (is_number(kind.value_type) and not pa.types.is_decimal(kind.value_type))
    return is_time(kind) or kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def null_rows(column: Any) -> Any:
    """The rows that are null, or hold a null."""
    rows = np.flatnonzero(as_numpy(column.is_null()))
    if _is_list(column.type):
        holding = pc.list_parent_indices(column).filter(pc.list_flatten(column).is_null())
        return np.union1d(rows, as_numpy(holding))
    return rows


def stored_values(column: Any) -> Any:
    """Bytes, datetime64, or for each row an array or a list of text."""
    if _is_list(column.type) and _is_text(column.type.value_type):
        return np.fromiter(column.to_pylist(), object, len(column))
    return as_numpy(column)
