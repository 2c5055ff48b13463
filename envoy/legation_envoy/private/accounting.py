"""Works out the noise for an epsilon, with Opacus's accountants."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from opacus.accountants import PRVAccountant, RDPAccountant
from scipy.optimize import brentq

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.private import VALIDATION_SHARE, Private

Release = tuple[float, float, int]
"""The noise over the sensitivity, the rate of sampling, and how many times."""

_LEAST_FOR_PRV = 0.3  # of noise. With less, or with an epsilon beyond the next, its grid overflows
_MOST_FOR_PRV = 100
_TOLERANCE = 0.002
_MOST_LOG_NOISE = 16


class Noise(NamedTuple):
    training: float
    validation: float


def epsilon_of(releases: list[Release], delta: float, error: float = 0.01) -> float:
    """An upper bound, which is within twice `error` of the truth unless the noise is slight."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the ends of its ranges, which only loosen the bound
        if min(noise for noise, _, _ in releases) >= _LEAST_FOR_PRV and error < _MOST_FOR_PRV * _TOLERANCE:
            accountant = PRVAccountant()
            accountant.history = releases
            return float(accountant.get_epsilon(delta, eps_error=error))
        accountant = RDPAccountant()
        accountant.history = releases
        return float(accountant.get_epsilon(delta))


def noise_for(private: Private, rate: float) -> Noise:
    """The least noise with which all of an experiment's releases together stay within its epsilon."""
    validation = math.inf
    validating: list[Release] = []
    if "validate" in private.graphs:
        share = private.epsilon * VALIDATION_SHARE
        validation = _least(lambda noise: [(noise, 1, private.rounds)], share, private.delta)
        validating = [(validation, 1, private.rounds)]
    steps = private.rounds * private.steps
    training = _least(lambda noise: [(noise, rate, steps), *validating], private.epsilon, private.delta)
    return Noise(training, validation)


def _least(releases: Callable[[float], list[Release]], epsilon: float, delta: float) -> float:
    """Searches for the least noise. It returns only one for which the accountant has given at most `epsilon`."""
    enough = []

    @cache
    def excess(log_noise: float) -> float:
        found = epsilon_of(releases(math.exp(log_noise)), delta, max(epsilon, 1) * _TOLERANCE)
        if found <= epsilon:
            enough.append(log_noise)
        return math.log(max(found, 1e-9) / epsilon)

    low, high = 1.0, 2.0  # from much noise downward, as little noise is slow to account for
    while excess(high) > 0:
        low, high = high, high + 1
        if high > _MOST_LOG_NOISE:
            raise InvalidArgument(f"No noise reaches an epsilon of {epsilon:g}. Ask for a larger one, or fewer rounds.")
    while excess(low) <= 0 and low > -_MOST_LOG_NOISE:
        low, high = low - 0.75, low
    if excess(low) > 0:
        brentq(excess, low, high, xtol=_TOLERANCE)
    return math.exp(min(enough))
