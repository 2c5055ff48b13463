"""Crosstabs, histograms and Table 1."""

from typing import Any

import numpy as np

from legation_envoy.statistics.analysis import Analysis, requested
from legation_envoy.statistics.breakdowns import Breakdown
from legation_envoy.statistics.grids import NO_AXIS, Axis, Grid
from legation_envoy.statistics.hiding import hide_in_line
from legation_envoy.statistics.judge import Blocked, Judging, RowSet
from legation_envoy.statistics.meanings import above
from legation_envoy.statistics.table import Column


class Crosstab(Analysis):
    def _grids(self) -> list[Grid]:
        down, across = map(self._axis, self.question.subjects)
        self._grid = Grid(self.judge, self.cohort, down, across)
        return [self._grid]

    def _plan(self, blocked: Blocked) -> list[RowSet]:
        self._table = Breakdown(self._grid, self.fewest)
        return self._table.plan(blocked)

    def sums(self, step: int, request: Any) -> Any:
        return self._table.counts()


class Histogram(Analysis):
    """The last bin holds its upper edge, as in NumPy. The rows below, above and without a value are cells too."""

    def _grids(self) -> list[Grid]:
        *edges, last = self.question.numbers
        self._grid = Grid(self.judge, self.cohort, NO_AXIS, Axis(self.subjects[0], (*edges, above(last))))
        return [self._grid]

    def _plan(self, blocked: Blocked) -> list[RowSet]:
        """A run of bins is a set too, which a filter or a wider bin could come near."""
        grid, axis = self._grid, self._grid.across
        table = Breakdown(grid, self.fewest)
        runs = [(start, stop) for start in range(axis.size - 1) for stop in range(start + 2, axis.size)]
        unwanted = np.zeros(axis.size, bool)
        if blocked:
            for start, stop in runs:
                if (grid.label(grid.down.every(), axis.only(*range(start, stop))), "") in blocked:
                    unwanted[[start, stop - 1]] = True
        sets = table.plan(blocked, unwanted)
        self._hidden = table.hidden_margins[1]
        is_filled = grid.sizes[0] > 0
        for start, stop in runs:
            if not self._hidden[start:stop].any() and is_filled[start] and is_filled[stop - 1]:
                sets.append(grid.part(across=axis.only(*range(start, stop))))
        return sets

    def sums(self, step: int, request: Any) -> Any:
        """An empty bin is hidden too, or it would show where the values end."""
        is_small = self._grid.sizes[0] < self.fewest
        if len(self.question.sites) == 2:  # a bin beyond one site's values must not hide the other's count
            is_small &= self._grid.possible[0]
        hidden = self._hidden | is_small
        cells = np.stack([np.where(hidden, 0, self._grid.own_sizes[0]), hidden])
        return cells[:, 1:-2]  # only the bins: not the rows below, above or without a value


class _Number:
    """One column of numbers in a Table 1. Its arrays have a place for each group, and then one for all."""

    def __init__(self, analysis: "Description", column: Column, by: Axis, counted: Grid | None) -> None:
        """A column of 0 and 1 is `counted` too, since its mean gives those counts."""
        self._column, self._fewest, self._counted = column, analysis.fewest, counted
        self.grid = Grid(analysis.judge, analysis.cohort, NO_AXIS, by, needed=[column])
        lacking = analysis.judge.picker.narrowed(analysis.cohort, column.name, "missing")
        self.gaps = Grid(analysis.judge, lacking, NO_AXIS, by)

    def plan(self, blocked: Blocked, groups: Breakdown) -> list[RowSet]:
        name = self._column.name
        unsafe = groups.hidden_margins[1]
        sets = []
        is_all_hidden = self.grid.sizes.sum() < self._fewest or (self.grid.part().label, name) in blocked
        if self._counted:
            counts = Breakdown(self._counted, self._fewest)
            sets += counts.plan(blocked, unsafe)
            unsafe = unsafe | counts.hidden[:2].any(axis=0)
            is_all_hidden |= counts.hidden_margins[0][:2].any()
        sums = Breakdown(self.grid, self._fewest, name)
        sets += sums.plan(blocked, unsafe | is_all_hidden)
        self._hidden = np.append(sums.hidden_margins[1] | unsafe | is_all_hidden, is_all_hidden)
        sets += self._plan_gaps(blocked, groups.hidden_margins[1])
        return sets if is_all_hidden else [*sets, self.grid.part(measure=name)]

    def _plan_gaps(self, blocked: Blocked, hidden_groups: Any) -> list[RowSet]:
        """Decides which counts of missing values to hide, and returns the sets that the others count."""
        grid, sizes = self.gaps, self.gaps.sizes[0]
        groups = list(map(grid.across.only, range(len(sizes))))

        def is_blocked(chosen: Any) -> bool:
            return (grid.label(grid.down.every(), chosen), "") in blocked

        is_total_hidden = 0 < sizes.sum() < self._fewest or is_blocked(grid.across.every())
        unsafe = (sizes < self._fewest) | hidden_groups | list(map(is_blocked, groups)) | is_total_hidden
        hidden = hide_in_line(sizes, sizes > 0, unsafe, self._fewest, is_blocked) | hidden_groups
        self._hidden_gaps = np.append(hidden, is_total_hidden)
        self._own_gaps = _with_total(grid.own_sizes[0])
        shown = zip([*groups, grid.across.every()], _with_total(sizes) * ~self._hidden_gaps, strict=True)
        return [grid.part(across=chosen) for chosen, size in shown if size]

    def first_sums(self) -> Any:
        """Rows, their sum, whether that is hidden; gaps, and whether those are."""
        self._values = self._column.values[self.grid.cohort.rows]
        shown = ~self._hidden
        moments = [_with_total(self.grid.own_sizes[0]) * shown, self._add(self._values) * shown]
        return np.stack([*moments, self._hidden, self._own_gaps * ~self._hidden_gaps, self._hidden_gaps])

    def second_sums(self, means: Any) -> Any:
        """Of the deviations from the means, and of their squares."""
        within, overall = self._values - means[self.grid.cells], self._values - means[-1]
        sums = [[*self._add(within**power)[:-1], (overall**power).sum()] for power in (1, 2)]
        return np.array(sums) * ~self._hidden

    def _add(self, values: Any) -> Any:
        return _with_total(np.bincount(self.grid.cells, values, self.grid.across.size))


def _with_total(values: Any) -> Any:
    return np.append(values, values.sum())


class Description(Analysis):
    most_steps = 2

    def _grids(self) -> list[Grid]:
        by = self._axis(self.question.by)
        self._groups_grid = Grid(self.judge, self.cohort, NO_AXIS, by)
        categorical = [column.name for column in self.subjects if self._is_categorical(column)]
        counted = {name: Grid(self.judge, self.cohort, self._axis(name), by) for name in categorical}
        self._numbers = [
            _Number(self, column, by, counted.get(column.name)) for column in self.subjects if not column.levels
        ]
        self._level_grids = [counted[column.name] for column in self.subjects if column.levels]
        grids = [grid for number in self._numbers for grid in (number.grid, number.gaps)]
        return [self._groups_grid, *counted.values(), *grids]

    def _prepare(self) -> Judging[None]:
        self._groups = Breakdown(self._groups_grid, self.fewest)
        self._levels = [Breakdown(grid, self.fewest) for grid in self._level_grids]
        yield from ()

    def _plan(self, blocked: Blocked) -> list[RowSet]:
        sets = list(self._groups.plan(blocked))
        for table in self._levels:
            sets += table.plan(blocked, self._groups.hidden_margins[1])
        for number in self._numbers:
            sets += number.plan(blocked, self._groups)
        return sets

    def sums(self, step: int, request: Any) -> Any:
        if step:
            width = self._groups_grid.across.size + 1
            means = requested(request, len(self._numbers) * width).reshape(-1, width)
            return np.array([number.second_sums(own) for number, own in zip(self._numbers, means, strict=True)])
        parts = [self._groups.counts()[:, -1]]
        parts += [table.counts() for table in self._levels]
        parts += [number.first_sums() for number in self._numbers]
        return np.concatenate([part.ravel() for part in parts])
