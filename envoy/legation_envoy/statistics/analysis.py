"""What every kind of question starts with: its cohort, and the rules for that."""

from typing import Any

import numpy as np

from legation_envoy.statistics.cohorts import Cohort, has_alternatives, with_a_part_left_out
from legation_envoy.statistics.grids import Axis, Grid, add_up
from legation_envoy.statistics.judge import Blocked, Judge, Judging, RowSet
from legation_envoy.statistics.meanings import negated
from legation_envoy.statistics.table import Column
from legation_shared.errors import InvalidArgument

MALFORMED = "The director's request for sums is malformed."


class Analysis:
    """It counts the cohort. Other kinds of question add to `_grids`, `_prepare`, `_plan` and `sums`."""

    most_steps = 1
    """How often the director may ask for sums."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.question, self.fewest = judge, judge.question, judge.fewest
        self.subjects = [judge.table.columns[name] for name in self.question.subjects]
        self.cohort = judge.picker.pick(self.question.where)
        self._require_patients(self.cohort)
        self._required: list[RowSet] = []

    def judge_it(self) -> Judging[None]:
        """Raises if the question is refused. Otherwise `sums` may be called."""
        yield from self._learn_the_basics()
        judge, cohort = self.judge, self.cohort
        inside = Grid(judge, cohort)
        outside = Grid(judge, Cohort(~cohort.rows, negated(cohort.meaning), " not"))
        yield from add_up([inside, outside, *self._grids()])
        self._size = int(inside.sizes.sum())
        self._required.append(inside.part())
        if outside.sizes.any():
            self._required.append(outside.part()._replace(is_implied=True))
        yield from self._prepare()
        yield from judge.settle(self._required, self._plan)

    def _require_patients(self, cohort: Cohort) -> None:
        if not self.judge.table.has_patients(cohort.rows, self.fewest):
            raise self.judge.refusal(
                "Its cohort has too few rows or patients", "Widen the filter, or leave the site out."
            )

    def _learn_the_basics(self) -> Judging[None]:
        """Learns the table's size and which columns hold only 0 and 1, and refuses a filter that singles out."""
        judge, where = self.judge, self.question.where
        columns = [judge.table.columns[column.name] for column in self.question.columns]
        simpler = []
        if has_alternatives(where, judge.table):
            simpler = [judge.picker.pick(smaller) for smaller in with_a_part_left_out(where)]
        apart = [np.count_nonzero(other.rows != self.cohort.rows) for other in simpler]
        differs = [other.meaning != self.cohort.meaning for other in simpler]
        has_other_values = [not column.is_binary for column in columns]
        totals = yield from judge.total([judge.table.length, *has_other_values, *apart, *differs])
        judge.whole_size = int(totals[0])
        sites_with_others = totals[1 : 1 + len(columns)]
        self._binary = {
            column.name
            for column, sites in zip(columns, sites_with_others, strict=True)
            if not sites and not column.levels
        }
        total_apart, total_differs = totals[1 + len(columns) :].reshape(2, -1)
        if self.fewest > 1 and ((total_apart < self.fewest) & (total_differs > 0)).any():
            raise judge.refusal(
                "Its filter has alternatives, and a condition that decides too few rows", "Leave that condition out."
            )

    def _is_categorical(self, column: Column) -> bool:
        return bool(column.levels) or column.name in self._binary

    def _axis(self, name: str) -> Axis:
        """The axis of a column's levels, or for no name one with a single category."""
        column = self.judge.table.columns[name] if name else None
        if column and not self._is_categorical(column):
            raise InvalidArgument(
                f'"{name}" holds other numbers than 0 and 1. Give it levels in the sites\' dictionaries.'
            )
        return Axis.of_levels(column)

    def _complete(self, needed: list[Column]) -> Grid:
        """The cohort's rows that have all these columns."""
        grid = Grid(self.judge, self.cohort, needed=needed)
        self._require_patients(grid.cohort)
        return grid

    def _require_complete(self, grid: Grid, measured: list[Column]) -> None:
        """Refuses to drop only a few rows, and requires the rest. `grid` is from `_complete`, with its totals."""
        if 0 < self._size - grid.sizes.sum() < self.fewest:
            raise self.judge.refusal(
                "It would drop only a few incomplete rows, and so differ by too few from its cohort",
                "Leave out the column whose missing count `describe` hides, or choose another cohort.",
            )
        counted = grid.part()
        if counted.size == self._size:
            counted = counted._replace(meanings=counted.meanings[::-1])
        self._required += [counted._replace(measure=measure) for measure in ("", *(column.name for column in measured))]

    def _grids(self) -> list[Grid]:
        """Makes the grids whose totals are needed."""
        return []

    def _prepare(self) -> Judging[None]:
        """Is called once the grids have their totals."""
        yield from ()

    def _plan(self, blocked: Blocked) -> list[RowSet]:
        """Decides what to hide, and returns the sets of rows that the rest gives away."""
        return []

    def sums(self, step: int, request: Any) -> Any:
        """This site's share of an array of sums. `request` has what the director has made of earlier steps."""
        return np.array([np.count_nonzero(self.cohort.rows)])

    def plain(self) -> Any:
        """What leaves unmasked with the first sums."""
        return np.empty(0)


def requested(request: Any, size: int) -> Any:
    """Returns the director's request, unless it is other than `size` finite numbers."""
    if len(request) != size or not np.isfinite(request).all():
        raise InvalidArgument(MALFORMED)
    return request
