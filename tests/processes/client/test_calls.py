"""`fed.open`."""

import os
import time

import numpy as np
import pytest
from support import site, until

import legation


def step(site, add=0, sleep=0):
    site.state["sum"] = site.state.get("sum", 0) + add
    assert site.name != "b" or np.all(add >= 0)
    time.sleep(sleep)
    return site.state["sum"], os.getpid()


def sums(results):
    return {name: total for name, (total, _) in results.items()}


def test_workers_and_states_last_from_call_to_call(fed):
    with fed.open(step, ["a", "c"]) as call:
        first, second = call(add=1), call(add=np.arange(100_000))
        assert first["a"][1] == second["a"][1] and list(second) == ["a", "c"] and second["c"][0][-1] == 100_000
        with pytest.raises(legation.InvalidArgument, match='"ad", which no function takes'):
            call(ad=1)
    assert call.experiment not in fed.experiments()
    with pytest.raises(legation.LegationError, match="has been closed"):
        call()


def test_a_call_that_fails_or_takes_too_long_changes_no_state(fed):
    with fed.open(step) as call:
        call(add=1)
        with pytest.raises(legation.ExperimentFailed, match='Site "b", round 2, call: AssertionError'):
            call(add=-5)
        call._timeout = 0.5
        with pytest.raises(legation.Timeout):
            call(add=7, sleep=60)
        call._timeout = None
        assert sums(call(add=2)) == {"a": 3, "b": 3, "c": 3}


def test_calls_draw_afresh(fed):
    def first_draw(**params):
        with fed.open(lambda site, x: np.random.random(), "a", seed=0) as call:
            return call(**params)["a"]

    assert first_draw(x=1) == first_draw(x=1) != first_draw(x=2)


def test_one_approval_holds_through_restarts(cluster):
    director, envoy = cluster.director(), cluster.envoy("oslo", site(access={}))
    with cluster.federation().open(step) as call:
        until(lambda: call.experiment.status == "awaiting_approval")
        assert "any that the user passes" in cluster.run("envoy", "review")
        cluster.run("envoy", "approve", call.experiment.waiting_for["oslo"].split()[-1])
        assert sums(call(add=1)) == {"oslo": 1}
        envoy.crash()
        cluster.envoy("oslo", wait=False)
        assert sums(call(add=2)) == {"oslo": 3}
        director.crash()
        cluster.start("director", "start")
        assert sums(call(add=4)) == {"oslo": 7}
    until(lambda: "No experiment keeps" in cluster.run("envoy", "states"))


def test_a_call_after_a_long_pause_starts_the_workers_again(cluster):
    patch = "from legation_director.experiments import driver\ndriver.IDLE_SECONDS = 1\n"
    (cluster.folder / "sitecustomize.py").write_text(patch)
    cluster.director(PYTHONPATH=str(cluster.folder))
    cluster.envoy("oslo", site())
    with cluster.federation().open(step) as call:
        call(add=1)
        until(lambda: call.experiment.status == "finished")
        assert sums(call(add=2)) == {"oslo": 3}
