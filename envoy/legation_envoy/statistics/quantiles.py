"""How a column's values are distributed, too roughly to place any one of them.

The bins start as the powers of ten, and one that holds many rows is cut in ten. The counts below their edges are
rounded to multiples of min_count, and those at either end are not told at all.
"""

import itertools
from fractions import Fraction
from typing import Any

import numpy as np

from legation_envoy.statistics.analysis import Analysis
from legation_envoy.statistics.grids import Grid
from legation_envoy.statistics.judge import Judging

_POWERS = [Fraction(10) ** power for power in range(-15, 309)]
_MOST_CUTS = 13  # of one bin, after which it holds one value that many rows share
_FINEST_SHARE = 200  # a bin with less than this part of the rows is fine enough


class Quantiles(Analysis):
    def _grids(self) -> list[Grid]:
        self._grid = self._complete(self.subjects)
        return [self._grid]

    def _prepare(self) -> Judging[None]:
        self._required.append(self._grid.part(measure=self.subjects[0].name))
        values = np.sort(self.subjects[0].values[self._grid.cohort.rows])
        self._rows = int(self._grid.sizes.sum())
        below: dict[Fraction, int] = {}
        runs = [[*(-power for power in reversed(_POWERS)), Fraction(0), *_POWERS]]
        for _ in range(_MOST_CUTS + 1):
            edges = [edge for run in runs for edge in run]
            counts = yield from self.judge.total(values.searchsorted(list(map(float, edges))))
            below.update(zip(edges, counts.tolist(), strict=True))
            bins = [pair for run in runs for pair in itertools.pairwise(run)]
            runs = [_cut(start, end) for start, end in bins if self._is_crowded(below[start], below[end])]
            if not runs:
                break
        # What is still crowded lies at a bin's lower edge.
        ties = {run[-1]: run[0] for run in runs}
        knots = sorted((float(ties.get(edge, edge)), self._rounded(count)) for edge, count in below.items())
        self._knots = np.array(knots)

    def _rounded(self, count: int) -> int:
        if min(count, self._rows - count) < self.fewest:
            return 0 if 2 * count < self._rows else self._rounded_rows()
        return round(count / self.fewest) * self.fewest

    def _rounded_rows(self) -> int:
        return round(self._rows / self.fewest) * self.fewest

    def _is_crowded(self, below_start: int, below_end: int) -> bool:
        rows = self._rounded(below_end) - self._rounded(below_start)
        return rows > max(2 * self.fewest, self._rows / _FINEST_SHARE)

    def sums(self, step: int, request: Any) -> Any:
        return np.empty(0)

    def plain(self) -> Any:
        """min_count, and then pairs of an edge and the rows below it. Under masks, every site has the same."""
        counts = self._knots[:, 1]
        is_flat = np.r_[True, counts[1:] == counts[:-1]] & np.r_[counts[:-1] == counts[1:], True]
        return np.r_[self.fewest, self._knots[~is_flat].ravel()]


def _cut(start: Fraction, end: Fraction) -> list[Fraction]:
    """Cuts a bin at the next decimal place. One from a power of ten to the next has nine parts."""
    parts = 9 if max(start, -end) * 10 == max(end, -start) else 10
    return [start + (end - start) * at / parts for at in range(parts + 1)]
