"""The rows that a filter picks. A comparison with a gap is never true, as in SQL."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from legation_envoy.statistics.meanings import Meaning, Meanings, above
from legation_envoy.statistics.table import Column, Table
from legation_protos.v1.statistics_pb2 import Filter


class Cohort(NamedTuple):
    rows: Any
    """A mask over the table."""
    meaning: Meaning
    label: str = ""
    """What tells it from the question's filter, the same at every site."""


class Picker:
    def __init__(self, table: Table, meanings: Meanings) -> None:
        self._table, self._meanings = table, meanings
        self._conditions: dict[bytes, Cohort] = {}

    def pick(self, where: Filter) -> Cohort:
        if where.column:
            if (key := where.SerializeToString()) not in self._conditions:
                self._conditions[key] = self._compare(self._table.columns[where.column], where)
            return self._conditions[key]
        parts = list(map(self.pick, where.parts))
        if not parts:
            return Cohort(np.ones(self._table.length, bool), True)
        rows, meanings = [part.rows for part in parts], [part.meaning for part in parts]
        if where.operator == "or":
            return Cohort(reduce(np.logical_or, rows), self._meanings.either(*meanings))
        return Cohort(reduce(np.logical_and, rows), self._meanings.both(*meanings))

    def narrowed(self, cohort: Cohort, column: str, operator: str, *values: float) -> Cohort:
        part = self.pick(Filter(column=column, operator=operator, values=values))
        label = f"{cohort.label} {column} {operator} {values}"
        return Cohort(cohort.rows & part.rows, self._meanings.both(cohort.meaning, part.meaning), label)

    def _compare(self, column: Column, condition: Filter) -> Cohort:
        operator = condition.operator
        values = sorted({value + 0.0 for value in condition.values})  # adding turns -0.0 into 0.0
        if operator in ("missing", "present"):
            is_present = operator == "present"
            return Cohort(column.present == is_present, self._meanings.of(column, [], [is_present], not is_present))
        if operator in ("in", "not in"):
            cuts = [cut for value in values for cut in (value, above(value))]
            rows = (np.isin(column.values, values) == (operator == "in")) & column.present
        else:
            cuts = [above(values[0]) if operator in (">", "<=") else values[0]]
            rows = column.values >= cuts[0] if operator[0] == ">" else column.values < cuts[0]
        starts_inside = operator in ("<", "<=", "not in")
        inside = [bool(at % 2) != starts_inside for at in range(len(cuts) + 1)]
        return Cohort(rows, self._meanings.of(column, cuts, inside, gaps=False))


def has_alternatives(where: Filter, table: Table) -> bool:
    """Whether it could join several cells of an earlier table."""
    if where.parts:
        return where.operator == "or" or any(has_alternatives(part, table) for part in where.parts)
    if where.operator == "not in":
        column = table.columns[where.column]
        return not column.levels or len(column.levels) - len(set(where.values)) > 1
    return where.operator == "in" and len(set(where.values)) > 1


def with_a_part_left_out(where: Filter) -> Iterator[Filter]:
    """Yields the filter without each of its parts in turn, at any depth."""
    for at, part in enumerate(where.parts):
        before, after = where.parts[:at], where.parts[at + 1 :]
        yield Filter(operator=where.operator, parts=[*before, *after])
        for smaller in with_a_part_left_out(part):
            yield Filter(operator=where.operator, parts=[*before, smaller, *after])
