"""What correlations and regressions share: the complete rows, the rules for a model, and its design matrix.

The director asks in steps: for the rows and the levels; for the columns' sums; for their cross products about the
means, once or twice; and then, for a regression, for the likelihood's derivatives at one guess after another.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from legation_envoy.statistics.analysis import MALFORMED, Analysis, requested
from legation_envoy.statistics.grids import NO_AXIS, Axis, Grid
from legation_envoy.statistics.judge import Judging
from legation_envoy.statistics.leverage import rests_on_few_rows
from legation_envoy.statistics.table import Column
from legation_shared.errors import InvalidArgument
from legation_shared.statistics.design import MOST_STEPS, Regressor, Step, design, kept_levels, level_columns
from legation_shared.statistics.sums import LARGEST

BLOCK_ROWS = 2048  # of the design matrix, which stay in a core's cache
_MAX_EXPONENT = 700  # exp overflows a little beyond it


class Model(Analysis):
    """By itself, it serves correlations."""

    most_steps = MOST_STEPS

    def _grids(self) -> list[Grid]:
        columns = self.judge.table.columns
        factors = dict.fromkeys(name for term in self.question.terms for name in term.factors)
        self._used = [*self.subjects, *(columns[name] for name in factors)]
        self._complete_rows = self._complete(self._used)
        self._rows = self._complete_rows.cohort.rows
        self._level_grids = {
            column.name: Grid(self.judge, self.cohort, self._axis(column.name))
            for column in self._used
            if self._is_categorical(column)
        }
        self._cell_grids = list(self._grids_of_cells())
        return [self._complete_rows, *self._level_grids.values(), *self._cell_grids]

    def _grids_of_cells(self) -> Iterator[Grid]:
        """The complete rows, by the levels in each term."""
        terms = (tuple(name for name in term.factors if name in self._level_grids) for term in self.question.terms)
        for names in dict.fromkeys(filter(None, terms)):
            axes = [*map(self._axis, names), NO_AXIS]
            cohorts = [self.cohort]  # a grid has two axes, so each further column divides the cohort
            for name, axis in zip(names[2:], axes[2:-1], strict=True):
                narrowed = self.judge.picker.narrowed
                cohorts = [narrowed(cohort, name, "in", level) for cohort in cohorts for level in range(axis.size - 1)]
            yield from (Grid(self.judge, cohort, axes[0], axes[1], self._used) for cohort in cohorts)

    def _require_cells(self) -> None:
        """A model gives each cell's size and sums. One that is adjusted for numbers only has them recorded."""
        is_adjusted = any(name not in self._level_grids for term in self.question.terms for name in term.factors)
        measures = ["", *(column.name for column in self._used if column.name not in self._level_grids)]
        for grid in self._cell_grids:
            for row, column in zip(*np.nonzero(grid.sizes), strict=True):
                cell = grid.part(grid.down.only(row), grid.across.only(column))
                self._required += [cell._replace(measure=name, is_implied=is_adjusted) for name in measures]

    def _values(self, column: Column) -> Any:
        return column.values if self._is_whole else column.values[self._rows]

    def _prepare(self) -> Judging[None]:
        self._is_whole = bool(self._rows.all())
        self._length = int(self._complete_rows.own_sizes.sum())
        self._require_complete(self._complete_rows, self._used)
        self._require_cells()
        for name, grid in self._level_grids.items():
            self._required += [
                grid.part(grid.down.only(level)) for level in self._possible(name) if grid.sizes[level, 0]
            ]
        kept = {column.name: self._possible(column.name) for column in level_columns(self.question)}
        regressors = design(self.question, kept)
        self._check_outcome()
        yield from self._refuse_small_counts()
        intercepts = 1 if self.question.kind == "glm" else 0
        needed = self.fewest * (len(regressors) + intercepts)
        if self._complete_rows.sizes.sum() < needed:
            raise self.judge.refusal(f"The model needs {needed:,} complete rows for its parameters", "Use fewer terms.")
        if (yield from rests_on_few_rows(self.judge, partial(self._design_matrix, regressors), self._length)):
            raise self.judge.refusal(
                "Some of the model's terms tell only a few rows from the rest",
                "Leave out an interaction, or one of two columns that nearly always agree.",
            )

    def _refuse_small_counts(self) -> Judging[None]:
        """Refuses a column that is nearly constant, and a level or combination of levels with too few rows."""
        cells = list(self._cells())
        unusual = [self._count_unusual(column) for column in self._used if not self._is_categorical(column)]
        totals = yield from self.judge.total(np.concatenate([unusual, *(counts for _, counts in cells)]))
        start = len(unusual)
        if ((totals[:start] > 0) & (totals[:start] < self.fewest)).any():
            raise self.judge.refusal("A column has one value in all but a few rows", "Leave it out.")
        for names, counts in cells:
            stop = start + len(counts)
            if (totals[start:stop] < self.fewest).any():
                separation = " With none at all, that is separation." if self.subjects[-1].name in names[1:] else ""
                raise self.judge.refusal(
                    f"A level of {' by '.join(names)} has too few rows for a model",
                    f"Leave out the term or, with a filter, the level.{separation}",
                )
            start = stop

    def _possible(self, name: str) -> list[int]:
        """The levels of a column that the cohort could have."""
        return np.flatnonzero(self._level_grids[name].possible[:-1, 0]).tolist()

    def _check_outcome(self) -> None:
        """Raises if the outcome is not of the kind that the model is for."""

    def _cells(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        """The combinations of levels that a result could give the size of, each with this site's counts."""
        columns, terms = self.judge.table.columns, [tuple(term.factors) for term in self.question.terms]
        groups: list[tuple[str, ...]] = [(name,) for name in self._level_grids]
        groups += [tuple(name for name in term if name in self._level_grids) for term in terms]
        if self.question.kind == "corr":
            groups += itertools.combinations(self._level_grids, 2)
        elif self.question.kind == "glm" and len(self._level_grids) == len(self._used):
            groups += [(*term, self.subjects[0].name) for term in terms]
        for names in dict.fromkeys(filter(None, groups)):
            shape = [Axis.of_levels(columns[name]).size for name in names]
            codes = np.ravel_multi_index([self._values(columns[name]).astype(np.intp) for name in names], shape)
            counts = np.bincount(codes, minlength=int(np.prod(shape))).reshape(shape)
            yield names, counts[np.ix_(*map(self._possible, names))].ravel()

    def _count_unusual(self, column: Column) -> int:
        """Up to min_count, how many rows lack the value that nearly all have. A fit would show those rows."""
        first = column.values[np.flatnonzero(self._rows[: 100 * self.fewest])]
        usual = np.median(first) if len(first) > 2 * self.fewest else np.median(self._values(column))
        if np.count_nonzero(first != usual) >= self.fewest:
            return self.fewest
        return int(np.count_nonzero(self._values(column) != usual))

    def sums(self, step: int, request: Any) -> Any:
        if step == 0:
            dropped = np.count_nonzero(self.cohort.rows) - self._length
            grids = [self._level_grids[column.name] for column in level_columns(self.question)]
            return np.concatenate([[self._length, dropped], *(grid.possible[:-1, 0] for grid in grids)])
        if step == 1:
            return self._build(request)
        kind = request[0] if len(request) else None
        request = request[1:]
        width = len(self._matrix)
        if kind == Step.CENTRE:
            self._matrix -= requested(request, width)[:, None]
        elif kind == Step.TURN:
            turn = requested(request, width * width).reshape(width, width)
            for block in self._blocks():
                self._matrix[:, block] = turn.T @ self._matrix[:, block]
        elif step > 2:
            return self._derivatives(request)
        else:
            raise InvalidArgument(MALFORMED)
        sums = self._matrix @ np.ones(self._length)
        self._products = np.block([[self._length, sums], [sums[:, None], self._matrix @ self._matrix.T]])
        return self._products[1:].T.ravel()

    def _build(self, flags: Any) -> Any:
        """Makes the design matrix. Returns the regressors' sums, and that of the outcome."""
        level_count = sum(len(column.levels) for column in level_columns(self.question))
        kept = kept_levels(self.question, requested(flags, level_count))
        if any(set(self._possible(name)) - set(levels) for name, levels in kept.items()):
            raise InvalidArgument("The director's request for sums leaves out a level.")
        self._matrix = self._design_matrix(design(self.question, kept), self._order())
        return np.append(self._matrix.sum(axis=1), self._outcome_sum())

    def _design_matrix(self, regressors: list[Regressor], chosen: Any) -> Any:
        """Has a row for each regressor. `chosen` indexes the complete rows."""
        length = len(range(self._length)[chosen]) if isinstance(chosen, slice) else len(chosen)
        matrix = np.empty((len(regressors), length))
        for row, regressor in zip(matrix, regressors, strict=True):
            for at, factor in enumerate(regressor):
                values = self._values(self.judge.table.columns[factor.column])[chosen]
                values = values if factor.level is None else values == factor.level
                row[:] = row * values if at else values
        return matrix

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK_ROWS) for start in range(0, self._length, BLOCK_ROWS))

    def _order(self) -> Any:
        """Of the complete rows in the design matrix, as an index."""
        return slice(None)

    def _outcome_sum(self) -> float:
        return 0

    def _derivatives(self, request: Any) -> Any:
        """Whether anything overflowed, the log likelihood, its gradient, and the information matrix."""
        raise InvalidArgument(MALFORMED)


def derivatives(likelihood: float, gradient: Any, information: Any) -> Any:
    """Lays them out as sums, after a flag for overflow. If any is too large to travel, only that flag is set."""
    sums = np.concatenate([[0, likelihood], gradient, information.ravel()])
    if not (abs(sums) < LARGEST).all():
        sums[:] = 0
        sums[0] = 1
    return sums


class Regression(Model):
    """A generalised linear model with its canonical link."""

    def _check_outcome(self) -> None:
        outcome, family = self.subjects[0], self.question.family
        if family == "binomial" and not self._is_categorical(outcome):
            raise InvalidArgument(f'"{outcome.name}" holds other numbers than 0 and 1, so it is not binomial.')
        # The whole column is looked at, so that the error tells nothing of the cohort.
        if family == "poisson" and outcome.ranked[0] < 0:
            raise InvalidArgument(f'"{outcome.name}" holds negative numbers, so it is no count.')
        self._outcome = self._values(outcome)

    def _outcome_sum(self) -> float:
        return float(self._outcome.sum())

    def _derivatives(self, request: Any) -> Any:
        """The request has a number to take from a gaussian outcome, the intercept, and the other coefficients."""
        width = len(self._matrix) + 1
        request = requested(request, width + 1)
        shift, intercept, slopes = request[0], request[1], request[2:]
        has_one_weight = self.question.family == "gaussian" or not slopes.any()
        likelihood, gradient, information = 0.0, np.zeros(width), np.zeros((width, width))
        weighted = np.empty((width, BLOCK_ROWS))
        with np.errstate(all="ignore"):
            for block in self._blocks():
                matrix, outcome = self._matrix[:, block], self._outcome[block]
                terms, residuals, roots = self._link(slopes @ matrix + intercept, outcome, shift)
                likelihood += terms.sum()
                gradient[0] += residuals.sum()
                gradient[1:] += matrix @ residuals
                if not has_one_weight:
                    own = weighted[:, : len(outcome)]
                    own[0] = roots
                    np.multiply(matrix, roots, out=own[1:])
                    information += own @ own.T
            if has_one_weight:
                information = self._products * np.max(roots) ** 2
        return derivatives(likelihood, gradient, information)

    def _link(self, predictor: Any, outcome: Any, shift: float) -> tuple[Any, Any, Any]:
        """Each row's log likelihood but for constants, its residual, and the root of its weight."""
        if self.question.family == "gaussian":
            residuals = outcome - shift - predictor
            return -0.5 * residuals**2, residuals, 1
        if self.question.family == "poisson":
            mean = np.exp(predictor)
            return outcome * predictor - mean, outcome - mean, np.sqrt(mean)
        sign = 2 * outcome - 1
        against = np.exp(np.minimum(-sign * predictor, _MAX_EXPONENT))  # the odds against the outcome that was seen
        seen = 1 / (1 + against)
        return -np.log1p(against), sign * against * seen, np.sqrt(against) * seen
