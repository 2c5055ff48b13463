"""Correlations and regressions, by Newton's method over the sites' sums.

The sites centre their columns first, and turn them if they are nearly collinear. The sums then keep their precision,
also for a column near 1e9.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from legation_director.statistics.asking import Asking, Findings, Sites
from legation_shared.errors import InvalidArgument
from legation_shared.statistics.design import MOST_STEPS, Step, design, kept_levels, names_of

_EPSILON = np.finfo(float).eps
_WELL_CONDITIONED = 1e-5  # the least eigenvalue of the correlations at which the columns are left as they are
_CONVERGED = 1e-7  # the root mean square of a step in the linear predictor
_FLAT = 1e-9  # of the information at the start, below which the likelihood has no peak
_MOST_GUESSES = MOST_STEPS - 4  # the levels, the means, the centring and the turn each take a step
_LEAST_SHARE = 0.05  # of the largest weight in a direction, for a regressor to be named


class Basis(NamedTuple):
    """The regressors as the sites hold them: `(x - means) @ turn`."""

    flags: Any
    names: list[str]
    rows: float
    dropped: float
    outcome_sum: float
    means: Any
    turn: Any
    covariances: Any
    """Of what the sites hold."""

    def involved(self, direction: Any) -> str:
        """The regressors that make up a direction, for a message."""
        weights = abs(self.turn @ direction) * self.spreads()
        least = _LEAST_SHARE * weights.max()
        return ", ".join(name for name, weight in zip(self.names, weights, strict=True) if weight >= least)

    def spreads(self) -> Any:
        back = np.linalg.inv(self.turn)
        return np.sqrt(np.diag(back.T @ self.covariances @ back))

    def facts(self) -> Findings:
        return {"levels": self.flags, "rows": np.array([self.rows, self.dropped])}


def _covariances(sites: Sites, rows: float, width: int, *request: Any) -> Asking[Any]:
    sums = (yield from sites.sums(*request)) / rows
    return sums[width:].reshape(width, width) - np.outer(sums[:width], sums[:width])


def _centred(sites: Sites) -> Asking[Basis]:
    rows, dropped, *flags = yield from sites.sums()
    is_kept = np.array(flags) > 0
    kept = kept_levels(sites.question, is_kept)
    if single := [name for name, levels in kept.items() if len(levels) < 2]:
        raise InvalidArgument(f'"{single[0]}" has one level in this cohort, so it explains nothing. Leave it out.')
    names = names_of(sites.question, design(sites.question, kept), {})
    sums = yield from sites.sums(is_kept)
    means = sums[:-1] / rows
    covariances = yield from _covariances(sites, rows, len(names), Step.CENTRE, means)
    for name, mean, variance in zip(names, means, np.diag(covariances), strict=True):
        if not variance > (100 * _EPSILON * mean) ** 2:
            raise InvalidArgument(
                f"{name} is constant in this cohort, and so collinear with the intercept. Leave it out."
            )
    return Basis(is_kept, names, rows, dropped, sums[-1], means, np.eye(len(names)), covariances)


def _conditioned(sites: Sites) -> Asking[Basis]:
    """Has the sites centre their columns, and turn them if they are nearly collinear. Refuses those that are."""
    basis = yield from _centred(sites)
    spreads = np.sqrt(np.diag(basis.covariances))
    values, vectors = np.linalg.eigh(basis.covariances / np.outer(spreads, spreads))
    if not len(values) or values[0] > _WELL_CONDITIONED:
        return basis
    turn = vectors / spreads[:, None] / np.sqrt(np.maximum(values, 1e-14))
    covariances = yield from _covariances(sites, basis.rows, len(spreads), Step.TURN, turn)
    variances, directions = np.linalg.eigh(covariances)
    for variance, combination in zip(variances, (turn @ directions).T, strict=True):
        # A combination is nothing if rounding the columns' own values could account for it.
        if variance < (300 * _EPSILON * abs(combination) @ np.hypot(basis.means, spreads)) ** 2:
            weights = abs(combination) * spreads
            names = [name for name, weight in zip(basis.names, weights, strict=True) if weight > 1e-4 * weights.max()]
            raise InvalidArgument(
                f"The columns {', '.join(names)} are collinear in this cohort. Leave one of them out."
            )
    return basis._replace(turn=turn, covariances=covariances)


def corr(sites: Sites) -> Asking[Findings]:
    basis = yield from _centred(sites)
    spreads = basis.spreads()
    correlations = np.clip(basis.covariances / np.outer(spreads, spreads), -1, 1)
    np.fill_diagonal(correlations, 1)
    return basis.facts() | {"correlations": correlations}


class Peak(NamedTuple):
    coefficients: Any
    covariances: Any
    likelihood: float


def _climb(
    sites: Sites, rows: float, guess: Any, metric: Any, shift: list[float], flat: Callable[[Any, bool], str]
) -> Asking[Peak]:
    """Maximises a concave likelihood, halving a step that overshoots.

    `metric` gives the mean square that a change of the coefficients makes in the linear predictor. `flat` gives the
    message for a direction with no information, and is told whether that is so from the start.
    """
    whiten = np.linalg.inv(np.linalg.cholesky(metric)).T
    best = -np.inf
    step = np.zeros(len(guess))
    scale = None  # the most information in any direction, at the first guess
    unit = 1.0
    for _ in range(_MOST_GUESSES):
        overflowed, likelihood, *rest = yield from sites.sums(Step.DERIVATIVES, shift, guess + step)
        if overflowed or likelihood < best - 1e-9 * abs(best):
            step /= 2
            continue
        guess, best = guess + step, likelihood
        gradient = np.array(rest[: len(guess)])
        information = np.reshape(rest[len(guess) :], metric.shape)
        values, vectors = np.linalg.eigh(whiten.T @ information @ whiten)
        directions = whiten @ vectors
        if not values[0] > _FLAT * (scale or max(values[-1], 1)):
            raise InvalidArgument(flat(directions[:, 0], scale is None))
        if scale is None and sites.question.family == "gaussian":
            unit = np.sqrt(-2 * likelihood / values[-1])  # the outcome's spread
            if not unit > 100 * _EPSILON * abs(shift[0]):
                raise InvalidArgument("The outcome is the same in every row of this cohort. Widen the filter.")
        covariances = (directions / values) @ directions.T
        step = covariances @ gradient
        if step @ metric @ step <= (_CONVERGED * unit) ** 2:
            return Peak(guess + step, covariances, likelihood)
        if scale is None and sites.question.family == "binomial":
            step /= max(1 - gradient @ step / rows, 0.5)  # to the linear discriminant, which is nearer
        scale = scale or values[-1]
    raise InvalidArgument(f"The fit did not converge in {_MOST_GUESSES} steps. Look for outliers, or use fewer terms.")


def _separation(names: str) -> str:
    return (
        f"There is separation: {names} predict(s) the outcome perfectly in some rows, so no finite estimate exists. "
        "Leave out that term, or those rows."
    )


def glm(sites: Sites) -> Asking[Findings]:
    basis = yield from _conditioned(sites)
    family = sites.question.family
    mean = basis.outcome_sum / basis.rows
    width = len(basis.names) + 1  # with the intercept, which comes first
    if family != "gaussian" and not 0 < mean < (1 if family == "binomial" else np.inf):
        raise InvalidArgument(
            "The outcome is the same in every row of this cohort, which is separation. Widen the filter."
        )
    guess = np.zeros(width)
    if family == "poisson":
        guess[0] = np.log(mean)
    elif family == "binomial":
        guess[0] = np.log(mean / (1 - mean))
    metric = np.eye(width)
    metric[1:, 1:] = basis.covariances
    shift = mean if family == "gaussian" else 0
    peak = yield from _climb(
        sites, basis.rows, guess, metric, [shift], lambda direction, _: _separation(basis.involved(direction[1:]))
    )
    back = np.eye(width)  # from the basis to the user's own columns
    back[1:, 1:] = basis.turn
    back[0, 1:] = -basis.means @ basis.turn
    coefficients = back @ peak.coefficients
    coefficients[0] += shift
    covariances = back @ peak.covariances @ back.T
    if family == "gaussian":
        if basis.rows <= width:
            raise InvalidArgument("The model has as many parameters as rows. Use fewer terms.")
        covariances *= -2 * peak.likelihood / (basis.rows - width)
    return basis.facts() | {"params": coefficients, "covariances": covariances}


def cox(sites: Sites) -> Asking[Findings]:
    basis = yield from _conditioned(sites)
    if not basis.outcome_sum:
        raise InvalidArgument("This cohort has no events. Widen the filter.")

    def flat(direction: Any, from_the_start: bool) -> str:
        names = basis.involved(direction)
        if from_the_start:
            return f"{names} is constant within each site, and so collinear with the strata."
        return _separation(names)

    peak = yield from _climb(sites, basis.rows, np.zeros(len(basis.names)), basis.covariances, [], flat)
    found = {"params": basis.turn @ peak.coefficients, "covariances": basis.turn @ peak.covariances @ basis.turn.T}
    return basis.facts() | found | {"events": np.array(basis.outcome_sum)}
