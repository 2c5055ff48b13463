"""A table's columns as samples."""

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np

from legation_envoy.readers.base import Records
from legation_envoy.readers.labels import folded
from legation_envoy.readers.tables.analysed import analysed
from legation_envoy.readers.tables.contents import Contents
from legation_envoy.readers.tables.conversion import Values
from legation_envoy.readers.tables.settings import Settings
from legation_envoy.readers.threads import on_all_cores
from legation_shared.data.columns import PublicColumn
from legation_shared.data.samples import Rows, stack
from legation_shared.encoding import encode
from legation_shared.errors import ConfigError
from legation_shared.order.indices import Indices

FIRST_LOOK = 100  # rows, which often settle a question about a whole column
_BLOCK_ROWS = 8192  # of the vectors, which stay in a core's cache while their columns are filled


def features(contents: Contents, settings: Settings) -> list[Values]:
    """The columns of the vector, in order. A dictionary's go by name, so that sites need not agree on an order."""
    found = [values for values in contents.columns if values.column.is_feature]
    return sorted(found, key=lambda values: folded(values.column.name)) if settings.is_dictionary else found


def feature_names(columns: list[Values]) -> list[str]:
    names = []
    for column in (values.column for values in columns):
        names += [f"{column.name}={level}" for level in column.levels] or [column.name]
    return names


def vectors(columns: list[Values], settings: Settings) -> Any:
    """Numbers as they are, dates as days since 1970, and levels one-hot."""
    if not columns:
        raise ConfigError("The table has no column for the vector. Add one that is no id or text, or remove target.")
    matrix = np.empty((len(columns[0].data), len(feature_names(columns))), settings.dtype)

    def fill(start: int) -> None:
        rows = slice(start, start + _BLOCK_ROWS)
        at = 0
        by_feature = np.empty(matrix[rows].shape[::-1], settings.dtype)
        for values in columns:
            data = values.data[rows]
            width = len(values.column.levels) or 1
            own = by_feature[at : at + width]
            at += width
            own[:] = data == np.arange(width)[:, None] if values.column.levels else data.astype(float, copy=False)
            if settings.missing is not None:
                own[:, values.gaps[rows]] = settings.missing
        matrix[rows] = by_feature.T

    on_all_cores(fill, range(0, len(matrix), _BLOCK_ROWS))
    return matrix


def labels(contents: Contents, settings: Settings) -> Any:
    """The target of each row."""
    assert contents.target
    column, data = contents.target.column, contents.target.data
    if contents.classes:
        return np.array(list(map(contents.classes.number, column.levels)), np.int64)[data]
    return data.astype(settings.dtype if folded(column.name) in settings.floats or not is_whole(data) else np.int64)


def is_whole(data: Any) -> bool:
    if data.dtype.kind == "i":
        return True
    return all(((part == np.rint(part)) & (abs(part) < 2.0**63)).all() for part in (data[:FIRST_LOOK], data))


def _field(values: Values, settings: Settings) -> Any:
    """A column as a dict sample holds it. Levels are still codes."""
    data = values.data
    if values.column.type != "number":
        return data
    if settings.missing is not None and values.gaps.any():
        data = np.where(values.gaps, settings.missing, data)
    may_be_whole = not settings.is_dictionary and folded(values.column.name) not in settings.floats
    return data.astype(np.int64, copy=False) if may_be_whole and is_whole(data) else data


class Fields:
    """Named columns, read by row."""

    def __init__(self, columns: list[Values], settings: Settings) -> None:
        self.arrays = {values.column.name: _field(values, settings) for values in columns}
        self._columns = {values.column.name: values.column for values in columns}
        self._levels = {name: np.array([*c.levels, ""], object) for name, c in self._columns.items() if c.levels}

    def read(self, indices: Indices) -> Rows:
        return {name: self.column(name, indices) for name in self.arrays}

    def column(self, name: str, indices: Indices) -> Rows:
        column = self.arrays[name].take(indices)
        if name in self._levels:
            return self._levels[name].take(column).tolist()
        if column.dtype != object:
            return column
        return stack(column.tolist()) if self._columns[name].type == "other" else column.tolist()


class TableRows(Records):
    """One dataset of a table."""

    def __init__(self, contents: Contents, settings: Settings, pairs: tuple[Any, Any] | None, part: slice) -> None:
        """`pairs` are the vectors and labels of all the table's rows, if it has a target."""
        every = contents.with_target
        self.values = [Values(values.column, values.data[part], values.gaps[part]) for values in every]
        # What its samples leave out does not leave as a table either.
        self._shown = [values for values in self.values if not pairs or values.column.is_feature]
        self._pairs = pairs and (pairs[0][part], pairs[1][part])
        self._settings, self._whole, self._part = settings, every, part
        self.id_columns = {values.column.name: values.data for values in self.values if values.column.type == "id"}
        self.length = part.stop - part.start
        if self._pairs:
            self.labels = self._pairs[1]
        else:
            self.names = list(self._fields.arrays)
            self.free = [name for name, array in self._fields.arrays.items() if _varies_in_length(array)]
        self.columns = json.dumps([self._public(values) for values in self._shown if self._is_written(values)])
        self.content_checksum = self.columns if settings.is_dictionary else None

    @cached_property
    def version(self) -> str:  # type: ignore[override]
        """A digest of the samples. It is made late, as only a fingerprint needs it."""
        digest = hashlib.sha256()
        arrays = self._pairs or [array[self._part] for array in self._fields.arrays.values()]
        for buffer in encode([array.tolist() if array.dtype == object else array for array in arrays]):
            digest.update(buffer)
        return digest.hexdigest()

    def _is_written(self, values: Values) -> bool:
        return bool(self._settings.columns) or (values is self.values[-1] and self._pairs is not None)

    def _public(self, values: Values) -> PublicColumn:
        column, target = values.column, self._settings.target
        is_found = target is not None and column.name == target.name and column.levels != target.levels
        return PublicColumn(column.name, column.type, [] if is_found else list(column.levels), column.unit)

    @cached_property
    def _fields(self) -> Fields:
        """The shown columns over all datasets, so that they share their dtypes."""
        shown = {values.column.name for values in self._shown}
        return Fields([values for values in self._whole if values.column.name in shown], self._settings)

    def read(self, indices: Indices) -> Rows:
        if self._pairs:
            return self._pairs[0].take(indices, axis=0), self._pairs[1].take(indices)
        return self.table_rows(indices)

    def analysed(self, indices: Indices) -> dict[str, Any]:
        return analysed(self.values, indices)

    def table_rows(self, indices: Indices) -> Rows:
        return self._fields.read(indices + self._part.start)


def texts_of(values: Values) -> Any:
    """A column as text, with "" for a gap."""
    if values.column.levels:
        return np.array([*values.column.levels, ""], object)[values.data]
    return np.where(values.gaps, "", values.data.astype(str).astype(object))


def _varies_in_length(column: Any) -> bool:
    holds_arrays = column.dtype == object and isinstance(next(iter(column), None), np.ndarray)
    return holds_arrays and len(set(map(len, column))) > 1
