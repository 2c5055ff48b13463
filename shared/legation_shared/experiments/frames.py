"""Takes pandas' DataFrames and Series apart into plain values, so that they travel without pickle."""

import datetime
import sys
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument
from legation_shared.extras import needing


def is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def take_apart(frame: Any) -> dict[str, Any]:
    if frame.ndim == 1:
        return {"index": _index(frame.index), "name": frame.name, "values": _column(frame)}
    columns = [_column(frame.iloc[:, at]) for at in range(frame.shape[1])]
    return {"index": _index(frame.index), "names": _index(frame.columns), "columns": columns}


def _index(index: Any) -> Any:
    if type(index).__name__ == "RangeIndex":
        return {"range": [index.start, index.stop, index.step], "names": [index.name]}
    return {"levels": [_column(index.get_level_values(at)) for at in range(index.nlevels)], "names": list(index.names)}


def _column(column: Any) -> tuple[Any, ...]:
    """Takes a Series or an Index, and gives the kind of its values followed by their parts."""
    import pandas as pd

    dtype, array = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        return "category", np.array(array.codes), _column(dtype.categories), bool(dtype.ordered)
    if isinstance(dtype, pd.IntervalDtype):
        return "interval", _column(array.left), _column(array.right), dtype.closed
    if isinstance(dtype, pd.PeriodDtype):
        return "period", array.asi8, str(dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", np.asarray(array.tz_convert(None)), str(dtype.tz)
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return "array", np.asarray(array)
    values = [None if cell is pd.NA or cell is pd.NaT else cell for cell in column.tolist()]
    if {type(cell) for cell in values if cell is not None} == {datetime.date}:
        return "dates", np.array(values, "datetime64[D]")
    return "objects", values, str(dtype)


def put_together(parts: dict[str, Any]) -> Any:
    with needing("tables"):
        import pandas as pd
    try:
        index = _rebuilt_index(pd, parts["index"])
        if "values" in parts:
            return _rebuilt(pd, *parts["values"]).set_axis(index).rename(parts["name"])
        columns = {at: _rebuilt(pd, *column) for at, column in enumerate(parts["columns"])}
        frame = pd.DataFrame(columns, pd.RangeIndex(len(index)) if not columns else None)
        return frame.set_axis(index).set_axis(_rebuilt_index(pd, parts["names"]), axis=1)
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidArgument(f"Received a malformed DataFrame: {error}") from None


def _rebuilt_index(pd: Any, parts: dict[str, Any]) -> Any:
    if "range" in parts:
        return pd.RangeIndex(*parts["range"], name=parts["names"][0])
    levels = [
        pd.Index(series, dtype=series.dtype, tupleize_cols=False)
        for series in (_rebuilt(pd, *level) for level in parts["levels"])
    ]
    if len(levels) == 1:
        return levels[0].rename(parts["names"][0])
    return pd.MultiIndex.from_arrays(levels, names=parts["names"])


def _rebuilt(pd: Any, kind: str, values: Any, *rest: Any) -> Any:
    """A Series."""
    if kind == "category":
        return pd.Series(pd.Categorical.from_codes(values, pd.Index(_rebuilt(pd, *rest[0])), rest[1]))
    if kind == "interval":
        return pd.Series(pd.arrays.IntervalArray.from_arrays(_rebuilt(pd, *values), _rebuilt(pd, *rest[0]), rest[1]))
    if kind == "period":
        return pd.Series(pd.arrays.PeriodArray(values, dtype=rest[0]))
    if kind == "zoned":
        return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(rest[0])
    if kind == "objects":
        cells = pd.Series(np.fromiter(values, object, len(values)), dtype=object)
        return cells if rest[0] == "object" else cells.astype(rest[0]).mask(cells.isna())
    return pd.Series(values.astype(object) if kind == "dates" else values)
