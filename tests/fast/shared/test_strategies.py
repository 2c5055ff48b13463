"""Each strategy against numbers worked out by hand from its paper."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from legation import InvalidArgument
from legation import strategies as s
from legation_director.experiments.exchange import Failure, Quorum, Tally


def once(strategy, updates, counts=None, start=0.0, state=None, name="w"):
    def weights(values):
        return {name: np.array(values)}

    current = weights(np.full_like(updates[0], start))
    result, state = s.aggregate(strategy, current, list(map(weights, updates)), counts or [1] * len(updates), state)
    return result[name].tolist(), state


def two_rounds(strategy):
    """From 0, the sites ask for a change of 2, then of 1."""
    first, state = once(strategy, [2.0])
    return first, once(strategy, [first + 1], start=first, state=state)[0]


def test_fedavg():
    assert once(s.FedAvg(), [1.0, 4.0], [2, 1])[0] == 2.0
    assert once(s.FedAvg(), [1, 1], [1, 2])[0] == 1
    assert once(s.FedAvg(), [[-(2**63), 2**62 + 1], [-(2**63), 2**62 + 4]], [2, 1])[0] == [-(2**63), 2**62 + 2]
    assert once(s.FedAvg(), [[True, False], [False, True]], [2, 1])[0] == [True, False]


def test_fedavgm():
    assert two_rounds(s.FedAvgM(lr=0.5, momentum=0.9)) == pytest.approx((1, 1 + 0.5 * (0.9 * 2 + 1)))


@pytest.mark.parametrize(
    ("strategy", "v1", "v2"),
    [
        (s.FedAdagrad(lr=0.1, beta1=0.5, tau=1), 1 + 4, 5 + 1),
        (s.FedAdam(lr=0.1, beta1=0.5, beta2=0.75, tau=1), 0.75 + 1, 0.75 * 1.75 + 0.25),
        (s.FedYogi(lr=0.1, beta1=0.5, beta2=0.75, tau=1), 1 + 1, 2 - 0.25),
    ],
)
def test_adaptive_optimisers(strategy, v1, v2):
    first = 0.1 / (math.sqrt(v1) + 1)  # the first moment is 1 in both rounds
    assert two_rounds(strategy) == pytest.approx((first, first + 0.1 / (math.sqrt(v2) + 1)))
    assert once(strategy, [2.0, 4.0], name="bn.running_var")[0] == 3


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_median(values):
    assert once(s.Median(), values)[0] == pytest.approx(np.median(values), abs=1e-6)


def test_trimmed_mean():
    assert once(s.TrimmedMean(0.2), [1e9, 1.0, 2.0, 6.0, -1e9], [9, 1, 1, 1, 1])[0] == pytest.approx(3)


def test_geometric_median():
    triangle = [[-1.0, 0.0], [1.0, 0.0], [0.0, 5.0]]  # its sides subtend 120° at the Fermat point
    assert once(s.GeometricMedian(), triangle)[0] == pytest.approx([0, 1 / math.sqrt(3)], abs=1e-6)
    assert once(s.GeometricMedian(), [*triangle[:2], [0.0, 1e30]])[0] == pytest.approx([0, 1 / math.sqrt(3)], abs=1e-6)
    assert once(s.GeometricMedian(), triangle, [3, 1, 1])[0] == pytest.approx([-1, 0], abs=1e-5)
    assert once(s.GeometricMedian(), [0.0, 0.0])[0] == 0


def test_krum():
    updates = [0.0, 2.0, 3.0, 5.5, 1e30]  # scores over two neighbours: 13, 5, 7.25, 18.5, and far more
    assert once(s.Krum(1), updates)[0] == 2
    assert once(s.Krum(1, keep=2), updates)[0] == 2.5


def test_fedprox():
    prox = s.FedProx({"w": np.array([1.0, 2.0])}, mu=0.5)
    assert prox.penalty({"w": np.array([4.0, 6.0])}) == 6.25
    assert prox.gradient({"w": np.array([4.0, 6.0])})["w"].tolist() == [1.5, 2]


def test_overflow_and_bad_settings_are_refused():
    with pytest.raises(InvalidArgument, match="infinity"):
        once(s.FedAvgM(lr=10), [np.float16(60000)])
    with pytest.raises(InvalidArgument, match="beta2 is 1"):
        s.FedAdam(beta2=1)


def test_when_a_round_closes():
    strict, lenient = (Tally(["a", "b", "c"], Quorum(needed), deadline=10, answered={"a", "b"}) for needed in (None, 2))
    assert [strict.verdict(["c"], 9), lenient.verdict([], 9)] == ["wait", "wait"]
    assert [lenient.verdict(["c"], 9), lenient.verdict([], 10)] == ["close", "close"]
    assert "Missing: c" in strict.verdict([], 10).text
    strict.failed = lenient.failed = {"c": Failure("broken")}
    assert [strict.verdict([], 0), lenient.verdict([], 0)] == [Failure("broken"), "close"]


def test_a_name_that_safetensors_reserves_is_refused():
    weights = {"__metadata__": np.zeros(1)}
    with pytest.raises(InvalidArgument, match="__metadata__.*Rename"):
        s.aggregate(s.FedAvg(), weights, [weights], [1])
