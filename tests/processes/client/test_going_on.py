"""Resuming, stopping early, validating alone, and what a site keeps meanwhile."""

import importlib

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import assert_same, site, until

import legation
from legation import metrics, strategies

ZERO = {"w": np.zeros(3)}


def train(site, weights):
    site.state["rounds"] = site.state.get("rounds", 0) + 1
    for _, labels in site.data.batches(64, shuffle=True):
        weights["w"] -= 0.1 * (weights["w"] - labels[0] - np.random.normal(size=3) - site.state["rounds"])
        site.correct(weights, 0.1)
    site.save("personal", {"w": np.full(2, site.round)})
    return weights, {"kept": site.state["rounds"], "total": site.rounds}


def validate(site, weights):
    site.state["validated"] = True
    return {"loss": abs(site.round - 2), "count": metrics.Sum(len(site.data))}


def submit(fed, rounds, **options):
    return fed.submit(train, ZERO, rounds, validate=validate, seed=1, **options)


@pytest.mark.parametrize("strategy", [strategies.FedAdam(), strategies.Scaffold()], ids=repr)
def test_three_rounds_and_then_four_equal_seven(fed, strategy):
    options = {"strategy": strategy, "fraction": 0.6, "best": ("loss", "min")}
    whole, parted = submit(fed, 7, **options).wait(), submit(fed, 0, **options).wait()
    assert {(row["round"], row["phase"]) for row in parted.metrics} == {(0, "validate")}
    assert parted.resume(3).wait().resume(7) is parted and parted.wait().rounds == 7
    assert_same(parted.weights(), whole.weights())
    assert_same(parted.weights("best"), whole.weights("best"))
    assert [row.get("kept") for row in parted.metrics if row["round"]] == [row.get("kept") for row in whole.metrics]
    assert [row["total"] for row in parted.metrics if "total" in row and not row["site"]] == [3] * 3 + [7] * 4


def test_resuming_after_restarts_with_other_sites(cluster):
    director = cluster.director()
    envoys = [cluster.envoy(name, site()) for name in "ab"]
    exp = submit(fed := cluster.federation(), 2, strategy=strategies.Scaffold(), name="study").wait()
    director.crash(), envoys[0].crash()
    cluster.director(), cluster.envoy("a"), cluster.envoy("c", site())
    cluster.run("experiments", "resume", "study", "--rounds", 4, "--site", "c", "--site", "a")
    assert exp.wait().sites == ["a", "c"] and not exp.remarks
    exp.resume(5, ["a", "b", "c"]).wait()
    kept = {row["site"]: row["kept"] for row in fed.experiment("study").metrics if "kept" in row and row["site"]}
    assert kept == {"a": 5, "b": 3, "c": 3}


def test_other_sites_that_complete_no_round_leave_no_trace(fed):
    def picky(site, weights):
        assert site.name != "c"
        return validate(site, weights)

    options = {"validate": picky, "strategy": strategies.Scaffold(), "best": ("loss", "min"), "seed": 1}
    whole, parted = (fed.submit(train, ZERO, rounds, sites=["a", "b"], **options).wait() for rounds in (5, 3))
    with pytest.raises(legation.ExperimentFailed):
        parted.resume(5, ["a", "b", "c"]).wait()
    assert parted.resume(sites=["a", "b"]).wait().best_round == 2
    assert_same(parted.weights(), whole.weights())


def test_a_failed_or_cancelled_experiment_goes_on(fed, tmp_path):
    def train(site, weights, flag):
        import os

        assert site.round < 3 or os.path.exists(flag)
        site.state["n"] = site.state.get("n", 0) + 1
        return {"w": weights["w"] + site.state["n"]}

    exp = fed.submit(train, ZERO, 4, params={"flag": str(tmp_path / "flag")})
    with pytest.raises(legation.ExperimentFailed):
        exp.wait()
    (tmp_path / "flag").touch()
    assert exp.resume().wait().weights()["w"][0] == 10 and exp.error is None
    exp.resume(10**6)
    until(lambda: exp.round > 6)
    exp.cancel()
    total = exp.round + 3
    assert exp.resume(total).wait().weights()["w"][0] == total * (total + 1) / 2


def test_patience(fed):
    exp = submit(fed, 50, best=("loss", "min"), patience=3).wait()
    assert (exp.status, exp.round, exp.best_round) == ("finished", 5, 2) and "without a better best" in exp.log
    assert exp.resume().wait().round == 8
    with pytest.raises(legation.InvalidArgument, match="Pass best="):
        submit(fed, 5, patience=3)


def test_validating_needs_no_train_function(fed):
    exp = fed.submit(None, ZERO, 0, validate=validate).wait()
    last = exp.metrics[-1]
    assert (exp.round, last["round"], last["loss"], last["count"]) == (0, 0, 2, len(fed.dataset("val")))
    with pytest.raises(legation.InvalidArgument, match="no train function"):
        exp.resume(2)


def test_a_resume_that_is_refused_changes_nothing(cluster):
    cluster.director()
    envoy, _ = cluster.envoy("a", site()), cluster.envoy("b", site())
    exp = submit(cluster.federation(), 2).wait()
    before = exp.status, exp.settings, exp.metrics, exp.log
    envoy.crash()
    cluster.envoy("a", site(size=101))
    for arguments, error, expected in (
        ((4,), legation.DataChanged, 'Site "a": Its data has changed'),
        ((), legation.InvalidArgument, "Pass a higher total"),
        ((1,), legation.InvalidArgument, "has done 2 round"),
        ((4, ["oslo"]), legation.NotFound, "oslo"),
    ):
        with pytest.raises(error, match=expected):
            exp.resume(*arguments)
    assert (exp.status, exp.settings, exp.metrics, exp.log) == before
    exp.resume(10**6, "b")
    with pytest.raises(legation.Conflict, match="has not ended"):
        exp.resume(10**7)


def test_what_a_site_keeps_and_exports(cluster):
    cluster.director()
    cluster.envoy("oslo", site(), "--invite", cluster.invite("site", "oslo"), home="oslo")
    fed, states = cluster.federation(), cluster.folder / "oslo/sites/oslo/states"
    first, second = (submit(fed, 3, name=name).wait() for name in ("first", "second"))
    assert "first" in (listed := cluster.run("envoy", "states", home="oslo")) and "personal" in listed
    assert cluster.run("envoy", "export", "first", "-o", "out", home="oslo").count("as of round 3") == 2
    assert_same(load_file(cluster.folder / "out/combined.safetensors"), first.weights())
    assert load_file(cluster.folder / "out/personal.safetensors")["w"].tolist() == [3, 3]
    assert "already exists" in cluster.run("envoy", "export", "second", "-o", "out", home="oslo", ok=False)
    assert 'mean "first"' in cluster.run("envoy", "export", "frist", "-o", "x", home="oslo", ok=False)
    assert not list((cluster.folder / "hq").rglob("*personal*"))

    first.delete()
    until(lambda: [path.name for path in states.iterdir()] == [second.id])
    assert "were not written" in cluster.run("envoy", "export", "first", "-o", "late", home="oslo", ok=False)
    assert (cluster.folder / "late/personal.safetensors").exists()
    cluster.run("envoy", "states", "--remove", "second", home="oslo")
    assert "second" not in cluster.run("envoy", "states", home="oslo")
    with pytest.raises(legation.ExperimentFailed, match="Did its operator remove it"):
        second.resume(4).wait()


def test_a_site_that_failed_to_start_tries_again(fed, tmp_path):
    (tmp_path / "flaky.py").write_text(
        "import os, pathlib\n"
        f"FLAG = pathlib.Path({str(tmp_path / 'flag')!r})\n"
        "if os.path.exists('data') and not FLAG.exists():\n"  # at the first site to start
        "    FLAG.open('x')\n    raise OSError\n"
        "def train(site, weights): return weights\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        exp = fed.submit(importlib.import_module("flaky").train, ZERO, 3, min_sites=1).wait()
    assert "Error was raised" in exp.log and exp.metrics[-1]["num_examples"] == 600


def test_scaffold_corrects_a_module_as_it_does_arrays(fed):
    torch = pytest.importorskip("torch")

    def with_arrays(site, weights):
        for _ in range(5):
            weights["weight"] -= 0.1 * len(site.data) / 100 * (weights["weight"] - ord(site.name))
            site.correct(weights, 0.1)
        return weights

    def with_a_module(site, weights):
        model = torch.nn.Linear(1, 1, bias=False).double()
        model.load_state_dict(weights)
        for _ in range(5):
            model.weight.data -= 0.1 * len(site.data) / 100 * (model.weight.data - ord(site.name))
            site.correct(model, 0.1)
        return model.state_dict()

    options = {"strategy": strategies.Scaffold(), "sites": ["a", "b"]}
    arrays = fed.submit(with_arrays, {"weight": np.zeros((1, 1))}, 30, **options)
    module = fed.submit(with_a_module, {"weight": torch.zeros(1, 1).double()}, 30, **options)
    found = [exp.wait().weights()["weight"].item() for exp in (arrays, module)]
    assert found == pytest.approx([(97 + 9 * 98) / 10] * 2, abs=1e-6)
