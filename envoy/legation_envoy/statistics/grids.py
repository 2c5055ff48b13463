"""A cohort divided into cells, by one column or by two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from legation_envoy.statistics.cohorts import Cohort
from legation_envoy.statistics.judge import Addend, Judge, Judging, RowSet
from legation_envoy.statistics.meanings import Meaning, Meanings
from legation_envoy.statistics.sketches import WORDS, sketches_of
from legation_envoy.statistics.table import Column


class Axis(NamedTuple):
    """The stretches of a column between cuts, and then its gaps. Without a column there is one category."""

    column: Column | None = None
    cuts: tuple[float, ...] = ()

    @staticmethod
    def of_levels(column: Column | None) -> "Axis":
        if not column:
            return Axis()
        count = len(column.levels) or 2  # without levels, it holds 0 and 1
        return Axis(column, tuple(map(float, range(1, count))))

    @property
    def size(self) -> int:
        return len(self.cuts) + 2 if self.column else 1

    def categories(self, rows: Any) -> Any:
        """Of each row that a mask picks."""
        if not self.column:
            return np.zeros(np.count_nonzero(rows), np.intp)
        # NaN sorts after all else.
        return np.searchsorted([*self.cuts, np.inf], self.column.values[rows], "right")

    def meaning(self, meanings: Meanings, chosen: Any) -> Meaning:
        *inside, gaps = chosen.tolist()
        if not self.column or chosen.all():
            return bool(gaps)
        return meanings.of(self.column, self.cuts, inside, gaps)

    def label(self, chosen: Any) -> str:
        return "" if chosen.all() or not self.column else f" {self.column.name} {self.cuts} {chosen.tobytes().hex()}"

    def only(self, *categories: int) -> Any:
        chosen = np.zeros(self.size, bool)
        chosen[list(categories)] = True
        return chosen

    def every(self) -> Any:
        return np.ones(self.size, bool)


NO_AXIS = Axis()


class Grid:
    """Its totals are there once it has been through `add_up`.

    Attributes:
        sizes: Of its cells, in total.
        possible: Which cells could hold a row, at any site, as far as the question and single columns tell.
    """

    def __init__(
        self, judge: Judge, cohort: Cohort, down: Axis = NO_AXIS, across: Axis = NO_AXIS, needed: Sequence[Column] = ()
    ) -> None:
        """Rows with a gap in a `needed` column are left out."""
        self._meanings, self.down, self.across = judge.meanings, down, across
        self._bare = cohort.meaning  # before those rows are left out
        self._label = cohort.label + "".join(f" with {column.name}" for column in needed)
        for column in needed:
            if column.has_gaps:
                cohort = judge.picker.narrowed(cohort, column.name, "present")
        self.cohort = cohort
        shape = down.size, across.size
        self.cells = across.categories(cohort.rows)
        """Of each of the cohort's rows."""
        if down.column:
            self.cells += down.categories(cohort.rows) * across.size
        self.own_sizes = np.bincount(self.cells, minlength=down.size * across.size).reshape(shape)
        buckets = judge.table.buckets if cohort.rows.all() else judge.table.buckets.compress(cohort.rows, axis=1)
        self._own_sketches = sketches_of(buckets, self.cells, self.own_sizes.size).reshape(*shape, WORDS)
        self.sizes, self._sketches = self.own_sizes, self._own_sketches
        self.possible = self._possible_here()

    def _possible_here(self) -> Any:
        possible = self.own_sizes > 0
        for row, column in zip(*np.nonzero(~possible), strict=True):
            meaning = self._meaning(self.cohort.meaning, self.down.only(row), self.across.only(column))
            possible[row, column] = meaning is not False
        return possible

    def _meaning(self, base: Meaning, down: Any, across: Any) -> Meaning:
        meanings = self._meanings
        return meanings.both(base, self.down.meaning(meanings, down), self.across.meaning(meanings, across))

    def part(self, down: Any = None, across: Any = None, measure: str = "") -> RowSet:
        """The rows in the chosen categories, which are by default all."""
        down = self.down.every() if down is None else down
        across = self.across.every() if across is None else across
        chosen = down[:, None] & across
        meaning = self._meaning(self.cohort.meaning, down, across)
        bare = self._meaning(self._bare, down, across) if self._bare != self.cohort.meaning else meaning
        return RowSet(
            self.label(down, across),
            measure,
            (meaning, bare),
            int(self.sizes[chosen].sum()),
            int(self.own_sizes[chosen].sum()),
            np.bitwise_xor.reduce(self._sketches[chosen]),
            np.bitwise_xor.reduce(self._own_sketches[chosen]),
        )

    def label(self, down: Any, across: Any) -> str:
        return self._label + self.down.label(down) + self.across.label(across)


def add_up(grids: Sequence[Grid]) -> Judging[None]:
    """Gives all of them their totals, in one exchange."""
    counts = np.concatenate([part.ravel() for grid in grids for part in (grid.own_sizes, grid.possible)])
    totals = yield Addend(counts.astype(np.int64), np.concatenate([grid._own_sketches.ravel() for grid in grids]))
    start = 0
    for grid in grids:
        shape = grid.own_sizes.shape
        stop = start + grid.own_sizes.size
        grid.sizes, possible = totals.counts[2 * start : 2 * stop].reshape(2, *shape)
        grid.possible = possible > 0
        grid._sketches = totals.bits[WORDS * start : WORDS * stop].reshape(*shape, WORDS)
        start = stop
