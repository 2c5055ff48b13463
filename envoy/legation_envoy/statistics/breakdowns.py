"""A grid as an answer: which of its cells and margins are shown, and which sets of rows that gives away."""

from typing import Any

import numpy as np

from legation_envoy.statistics.grids import Grid
from legation_envoy.statistics.hiding import cells_to_hide, hide_in_line
from legation_envoy.statistics.judge import Blocked, RowSet


class Breakdown:
    """The cells and margins of a grid, of which `plan` hides some. A `side` is 0 for rows and 1 for columns.

    Attributes:
        hidden: A mask over the cells.
        hidden_margins: For the rows and for the columns, a mask of those whose total is hidden.
    """

    def __init__(self, grid: Grid, fewest: int, measure: str = "") -> None:
        self.grid, self._fewest, self._measure = grid, fewest, measure
        self._axes = grid.down, grid.across
        self._parts: dict[str, RowSet] = {}
        # That a cell has no gaps tells nobody's value, and that it has no rows needs hiding only beside small cells.
        is_for_gaps = np.zeros(grid.sizes.shape, bool)
        is_for_gaps[-1, :] |= grid.down.column is not None
        is_for_gaps[:, -1] |= grid.across.column is not None
        may_show_as_empty = is_for_gaps | (fewest == 1)
        self._possible = grid.possible & ((grid.sizes > 0) | ~may_show_as_empty)

    def plan(self, blocked: Blocked, also_hidden: Any = None) -> list[RowSet]:
        """`also_hidden` picks columns to hide whole. Returns the sets that are shown, or follow from that."""
        self._blocked = blocked
        self._sets: list[RowSet] = []
        sizes = self.grid.sizes
        self.hidden_margins = self._plan_margin(0, None), self._plan_margin(1, also_hidden)
        unsafe = sizes < self._fewest
        if blocked:
            for row, column in np.ndindex(sizes.shape):
                unsafe[row, column] |= self._is_blocked(0, row, self.grid.across.only(column))
        self.hidden = cells_to_hide(sizes, self._possible, unsafe, self.hidden_margins, self._fewest, self._is_blocked)
        for row, column in zip(*np.nonzero(self._possible & ~self.hidden), strict=True):
            self._show(0, row, self.grid.across.only(column))
        for side, lines in enumerate([self.hidden, self.hidden.T]):
            for number, line in enumerate(lines):
                if line.any() and not self.hidden_margins[side][number]:
                    self._show(side, number, self._with_the_empty(side, number, line))
        return self._sets

    def _plan_margin(self, side: int, also_hidden: Any) -> Any:
        sizes, possible = self.grid.sizes.sum(axis=1 - side), self._possible.any(axis=1 - side)
        axis = self._axes[side]

        def is_blocked(chosen: Any) -> bool:
            return self._is_blocked(1 - side, None, chosen)

        unsafe = sizes < self._fewest
        if also_hidden is not None:
            unsafe |= also_hidden
        if self._blocked:
            unsafe |= [is_blocked(axis.only(at)) for at in range(axis.size)]
        hidden = hide_in_line(sizes, possible, unsafe, self._fewest, is_blocked)
        shown = np.flatnonzero(possible & ~hidden).tolist()
        for at in shown:
            self._show(1 - side, None, axis.only(at))
        if shown and hidden.any():  # their sum follows from the total
            self._show(1 - side, None, hidden)
        return hidden

    def _with_the_empty(self, side: int, number: int, line: Any) -> Any:
        """Where nothing of a line is shown, its hidden part is the whole line."""
        possible = (self._possible.T if side else self._possible)[number]
        return np.ones_like(line) if (line == possible).all() else line

    def _chosen(self, side: int, number: int | None, chosen: Any) -> tuple[Any, Any]:
        """The categories of both axes, for some of one line's cells, or with no `number` for some whole lines."""
        line = self._axes[side].every() if number is None else self._axes[side].only(number)
        return (chosen, line) if side else (line, chosen)

    def _is_blocked(self, side: int, number: int | None, chosen: Any) -> bool:
        if not self._blocked:
            return False
        label = self.grid.label(*self._chosen(side, number, chosen))
        return (label, self._measure) in self._blocked

    def _show(self, side: int, number: int | None, chosen: Any) -> None:
        categories = self._chosen(side, number, chosen)
        if (label := self.grid.label(*categories)) not in self._parts:
            self._parts[label] = self.grid.part(*categories, self._measure)
        self._sets.append(self._parts[label])

    def counts(self) -> Any:
        """This site's share of the cells, with the margins as a last row and column, and then which are hidden."""
        sizes = self.grid.own_sizes
        values = np.block([[sizes, sizes.sum(axis=1, keepdims=True)], [sizes.sum(axis=0), sizes.sum()]])
        hidden = np.block([[self.hidden, self.hidden_margins[0][:, None]], [self.hidden_margins[1], False]])
        return np.stack([np.where(hidden, 0, values), hidden])
