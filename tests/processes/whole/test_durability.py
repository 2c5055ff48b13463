"""Killing any process changes nothing in the result."""

import contextlib
import os
import random
import shutil
import subprocess

import numpy as np
import pytest
from support import assert_same, site, until

import legation


def submit(fed, rounds):
    def train(site, weights):
        site.state["drift"] = site.state.get("drift", 0) * 0.9 + np.random.normal(size=5)
        x, _ = next(site.data.batches(5, shuffle=True))
        return {"w": weights["w"] * 0.9 + site.state["drift"] + x[:, 0]}

    def validate(site, weights):
        site.state["calls"] = site.state.get("calls", 0) + 1
        return {"calls": site.state["calls"], "w": weights["w"][0]}

    options = {"validate": validate, "best": ("w", "max"), "seed": 7, "strategy": legation.strategies.FedYogi(lr=1)}
    return fed.submit(train, {"w": np.zeros(5)}, rounds, **options)


def test_kills_leave_the_result_bit_identical(cluster):
    services = {"director": cluster.director(), "a": cluster.envoy("a", site()), "b": cluster.envoy("b", site(start=9))}
    fed, chance = cluster.federation(), random.Random(0)
    calm = submit(fed, 400).wait()
    exp = submit(fed, 400)
    for victim in ["director", "a", "worker", "director", "worker", "b", "director"]:
        reached = exp.round + chance.randint(1, 5)
        until(lambda: exp.round >= reached)  # noqa: B023
        assert exp.status == "running"
        if victim == "worker":
            until(services["a"].children)[0].kill()
            continue
        services[victim].crash()
        if victim != "director":
            until(lambda: exp.waiting_for == {victim: "offline"})  # noqa: B023
        services[victim] = cluster.director() if victim == "director" else cluster.envoy(victim)
    again = cluster.federation().experiment(exp.name).wait()
    assert_same(
        [again.weights(), again.weights("best"), again.metrics], [calm.weights(), calm.weights("best"), calm.metrics]
    )
    assert again.metrics[-1]["calls"] == 400
    exp.delete(), calm.delete()
    until(lambda: not list(cluster.folder.glob("hq/sites/*/states/*")))


def test_min_sites_goes_on_without_a_site_that_is_away(cluster):
    cluster.director()
    cluster.envoy("a", site())
    cluster.envoy("b", site()).crash()
    fed = cluster.federation()
    strict, lenient = (fed.submit(lambda site, w: w, {}, 2, min_sites=count) for count in (None, 1))
    assert {row["site"] for row in lenient.wait().metrics} == {"a", None}
    assert (strict.status, strict.waiting_for) == ("pending", {"b": "offline"})


@pytest.mark.parametrize("numbers", [10, 500_000])
def test_a_full_disk_fails_clearly_and_keeps_the_last_round(cluster, numbers):
    (home := cluster.folder / "hq").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", home], capture_output=True).returncode:
        pytest.skip("mounting a small file system is not permitted")
    try:
        director = cluster.director()
        cluster.envoy("a", site(), "--invite", cluster.invite("site", "a"), home="a")
        exp = cluster.federation().submit(lambda site, w: {"w": w["w"] + 1}, {"w": np.zeros(numbers)}, 10**6)
        until(lambda: exp.round > 2)
        with open(home / "filler", "wb", buffering=0) as filler:

            def fill():
                with contextlib.suppress(OSError):
                    while (home / "director/reserve").exists() and filler.write(bytes(4096)):
                        pass
                return exp.status == "failed"

            until(fill)
        assert "cannot use its disk" in exp.error
        director.crash()
        os.remove(home / "filler")
        cluster.director()
        assert exp.status == "failed"
        assert (exp.weights()["w"] == exp.round).all()
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def test_a_site_that_comes_back_changed_never_hangs_or_passes_unnoticed(cluster):
    def train(site, weights):
        site.state["round"] = site.round
        return weights, {"caf\udce9": 1}

    cluster.director()
    cluster.envoy("a", site())
    envoy, fed = cluster.envoy("b", site()), cluster.federation()
    strict, lenient = fed.submit(lambda site, w: w, {}, 10**7), fed.submit(train, {}, 10**7, min_sites=1)
    until(lambda: strict.round and lenient.round > 2)
    until(lambda: shutil.rmtree(cluster.folder / "hq/sites/b/states", ignore_errors=True) or "is gone" in lenient.log)
    reached = lenient.round
    until(lambda: lenient.round > reached + 3)
    envoy.crash()
    cluster.envoy("b", site(start=7))
    with pytest.raises(legation.ExperimentFailed, match='Site "b".*data has changed'):
        strict.wait()
