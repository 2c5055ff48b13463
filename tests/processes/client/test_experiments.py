"""Rounds over real sites. Tasks are defined inside the tests, as they would be in notebook cells."""

import math
import os
import time

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, site, until

import legation
from legation import strategies

ZERO = {"w": np.zeros(3, "float32")}


def test_weights_and_metrics_count_by_examples(fed):
    def train(site, weights, step):
        mean = np.concatenate([y for _, y in site.data.batches(64, shuffle=True)]).mean()
        return {"w": weights["w"] + np.float32(step * mean)}, {"mean": mean}

    def validate(site, weights):
        return {"w": weights["w"][0], "size": len(site.data)}

    exp = fed.submit(train, ZERO, 2, validate=validate, params={"step": 2}, name="counted").wait()
    assert (exp.status, exp.round, exp.sites) == ("finished", 2, ["a", "b", "c"])
    assert_same(exp.weights(), {"w": np.full(3, 4 * 299.5, "float32")})
    rows = {(row["round"], row["phase"], row["site"]): row for row in fed.experiment("counted").metrics}
    assert len(rows) == 16
    assert (rows[1, "train", "a"]["mean"], rows[1, "train", None]["mean"]) == (49.5, 299.5)
    assert (rows[1, "validate", "b"]["w"], rows[1, "validate", "b"]["size"]) == (599, 30)
    with pytest.raises(legation.Conflict, match="in use"):
        fed.submit(train, ZERO, 1, params={"step": 1}, name="counted")
    exp.cancel()
    assert exp.status == "finished"


@pytest.mark.parametrize(("direction", "expected"), [("min", 3), ("max", 1)])
def test_best_follows_the_direction_and_disk_use_is_bounded(fed, direction, expected):
    def validate(site, weights):
        return {"loss": [9, math.nan, 1, 1, 5][site.round - 1]}

    exp = fed.submit(lambda site, w: {"w": w["w"] + 1}, ZERO, 5, validate=validate, best=("loss", direction)).wait()
    assert (exp.best_round, exp.weights("best")["w"][0], exp.weights()["w"][0]) == (expected, expected, 5)
    folder = fed.home / "director/experiments" / exp.id
    until(lambda: len(list(folder.glob("weights-*"))) == 2)
    with pytest.raises(legation.NotFound, match="keep_rounds"):
        exp.weights(4)
    exp.delete()
    assert not folder.exists()


def test_every_dtype_and_shape_survives(fed, tmp_path):
    from safetensors.numpy import load_file

    kinds = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]
    random = np.random.default_rng(0)
    weights = {f"t{at}": (random.random((2, 3)) * 100).astype(kind).T for at, kind in enumerate(kinds)}
    weights |= {"counter": np.array(2**62 + 1), "one": np.array(1), "empty": np.zeros((0, 4)), "m": np.array([-np.inf])}
    exp = fed.submit(lambda site, w: w, weights | {"z": np.array([0.1 + 2j])}, 2, strategy=strategies.FedAdam()).wait()
    assert_same(exp.weights(), weights | {"z": np.array([0.1 + 2j])})
    assert list(exp.weights())[:3] == ["t0", "t1", "t2"]
    exp.export(tmp_path / "model.safetensors")
    assert_same(load_file(tmp_path / "model.safetensors"), weights | {"z": np.array([[0.1, 2]])})


def test_a_pytorch_model_with_its_optimiser_in_site_state(fed):
    pytest.importorskip("torch")
    import torch
    from torch import nn

    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))

    def train(site, weights):
        model = Net()
        model.load_state_dict(weights)
        optimiser, prox = torch.optim.Adam(model.parameters()), strategies.FedProx(weights, mu=0.1)
        if site.state:
            optimiser.load_state_dict(site.state["adam"])
        for x, _ in site.data.batches(100, shuffle=True):
            (model(torch.from_numpy(x)).square().mean() + prox.penalty(model)).backward()
            optimiser.step()
        site.state["adam"] = optimiser.state_dict()
        return model.state_dict(), {"steps": site.state["adam"]["state"][0]["step"]}

    options = {"weights": Net().state_dict(), "rounds": 2, "seed": 1, "sites": "b", "strategy": strategies.FedAdam()}
    first, second = fed.submit(train, **options), fed.submit(train, **options)
    weights = first.wait().weights()
    Net().load_state_dict(weights)
    assert (first.metrics[-1]["steps"], weights["0.num_batches_tracked"]) == (6, 6)
    assert weights["0.running_mean"][0] > 100  # averaged, where Adam would have moved it by 0.02
    assert all(map(torch.equal, weights.values(), second.wait().weights().values()))


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("nan", 'The tensor "w" holds NaN'),
        ("inf", 'The tensor "w" holds an infinity'),
        ("shape", r'The tensor "w" is float32 of shape \(1,\); the model has float32 of shape \(3,\)'),
        ("dtype", 'The tensor "w" is float64'),
        ("name", 'The tensor "v" is not in the model'),
        ("count", "It has no examples"),
        ("none", "The weights are a NoneType"),
        ("metric", 'The metric "m" is a str'),
        ("raise", r"ZeroDivisionError was raised.\n.*line \d+, in train\n.*1 / 0(?s:.*)division by zero"),
        ("die", "the worker died 5 times in a row, last with exit code 3"),
    ],
)
def test_a_bad_update_never_reaches_the_model(fed, fault, expected):
    def train(site, weights, fault):
        w = weights["w"] + 1
        if (site.name, site.round) != ("b", 2):
            return {"w": w}
        if fault == "die":
            os._exit(3)
        if fault == "raise":
            return 1 / 0
        updates = {"nan": w * np.nan, "inf": w * np.inf, "shape": w[:1], "dtype": w.astype("float64")}
        others = {"name": {"v": w}, "count": ({"w": w}, {"num_examples": 0}), "metric": ({"w": w}, {"m": "1"})}
        return {"w": updates[fault]} if fault in updates else others.get(fault)

    exp = fed.submit(train, ZERO, 3, params={"fault": fault}, sites=["a", "b"])
    with pytest.raises(legation.ExperimentFailed, match=f'Site "b", round 2, train: {expected}'):
        exp.wait()
    assert (exp.status, exp.round, exp.weights()["w"].tolist()) == ("failed", 1, [1, 1, 1])


def test_what_a_site_lacks_is_reported_before_round_one(fed):
    def train(site, weights):
        import no_such_package  # noqa: F401

    with pytest.raises(legation.ExperimentFailed, match='Site "b", before round 1.*not installed: no_such_package'):
        fed.submit(train, ZERO, 1, sites="b").wait()
    with pytest.raises(legation.ExperimentFailed, match='no dataset "tarin" to train on.*Did you mean "train"'):
        fed.submit(lambda site, w: w, ZERO, 1, train_on="tarin").wait()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rounds": 0}, "rounds is 0"),
        ({"fraction": 1.5}, "fraction"),
        ({"min_sites": 4}, "min_sites is 4"),
        ({"best": ("a", "up")}, "best"),
        ({"name": "../x"}, "not a valid experiment name"),
        ({"params": {"rl": 1}}, "which no function takes"),
        ({"strategy": strategies.Krum()}, "Krum needs 5 sites"),
        ({"strategy": "fedavg"}, "legation.strategies"),
        ({"weights": [1]}, "expected a dict"),
        ({"weights": {"w": np.array([np.nan])}}, '"w" holds NaN'),
        ({"weights": {"w": "text"}}, "expected numbers"),
        ({"validate": lambda site: 0}, r"cannot be called with \(site, weights\)"),
    ],
)
def test_bad_arguments_are_refused_at_submit(fed, options, expected):
    with pytest.raises(legation.InvalidArgument, match=expected):
        fed.submit(lambda site, weights, lr=1: weights, **{"weights": ZERO, "rounds": 1} | options)


def test_seeds_follow_from_the_experiment_the_site_and_the_round(fed):
    def train(site, weights):
        first, second = (next(site.data.batches(100, shuffle=True))[1] for _ in range(2))
        return weights, {
            "seed": site.seed,
            "drawn": np.random.rand(),
            "a": first @ range(100),
            "b": second @ range(100),
        }

    with legation.guaranteed_determinism():
        runs = [fed.submit(train, ZERO, 4, seed=seed, fraction=0.5) for seed in (1, 1, 2)]
        with pytest.raises(legation.NonDeterministic, match="round_timeout"):
            fed.submit(train, ZERO, 1, round_timeout=5)
    rows = [[row for row in exp.wait().metrics if row["site"]] for exp in runs]
    assert rows[0] == rows[1] and len(rows[0]) == 8
    assert {row["site"] for row in rows[0]} == {"a", "b", "c"}
    assert len({row[key] for row in rows[0] + rows[2] for key in ("seed", "drawn", "a", "b")}) == 64


def test_a_timeout_drops_a_straggler_only_with_min_sites(fed):
    def train(site, weights):
        time.sleep(600 * ((site.name, site.round) == ("c", 1)))
        return weights

    lenient = fed.submit(train, ZERO, 2, min_sites=2, round_timeout=3)
    with pytest.raises(legation.ExperimentFailed, match="Missing: c"):
        fed.submit(train, ZERO, 2, round_timeout=1).wait()
    assert [row["site"] for row in lenient.wait().metrics] == ["a", "b", None, "a", "b", "c", None]
    assert "went on without c" in lenient.log


def test_cancelling_is_final_and_stops_the_workers(fed):
    import psutil

    exp = fed.submit(lambda site, w: (w, {"pid": os.getpid()}) if site.round < 2 else time.sleep(600), ZERO, 3)
    until(lambda: exp.round)
    with pytest.raises(legation.Timeout):
        exp.wait(0.1)
    with pytest.raises(legation.Conflict, match="Cancel it first"):
        exp.delete()
    exp.cancel()
    with pytest.raises(legation.ExperimentFailed, match="was cancelled"):
        exp.wait()
    until(lambda: not any(psutil.pid_exists(int(row["pid"])) for row in exp.metrics if row["site"]))


def test_run_returns_each_sites_value(fed):
    def statistics(site, scale):
        return {"sum": sum(y.sum() for _, y in site.dataset("val").batches(7)) * scale, "device": site.device}

    found = fed.run(statistics, params={"scale": np.array([1, 2])}, sites=["a"])
    assert_same(found, {"a": {"sum": np.array([450, 900]), "device": "cpu"}})
    with pytest.raises(legation.Timeout):
        fed.run(lambda site: time.sleep(60), timeout=0.2)


def test_a_task_may_use_dataloader_workers(fed):
    pytest.importorskip("torch")

    def total(site):
        from torch.utils.data import DataLoader

        return sum(int(y.sum()) for _, y in DataLoader(site.data, 16, num_workers=2))

    assert fed.run(total, sites="a") == {"a": 4950}


def test_a_worker_gets_a_device_and_no_secrets(monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "secret")
    with legation.LocalFederation({"a": site() | {"cuda_devices": [2]}}) as fed:
        device, names = fed.run(lambda site: (site.device, list(os.environ)))["a"]
    assert device == "cuda:2"
    assert "PATH" in names and not {"DATABASE_PASSWORD", "LEGATION_HOME"} & set(names)


def test_a_model_over_two_gigabytes(fed):
    def train(site, weights):
        weights["w"][-1] = 7
        return weights

    exp = fed.submit(train, {"w": np.zeros(2**28 + 8)}, 1, sites="a").wait(progress=False)
    assert exp.weights()["w"][-2:].tolist() == [0, 7]
    exp.delete()


def test_reports_and_commands(fed, cluster, tmp_path):
    import pandas
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def train(site, weights):
        print("hello from", site.name)
        return weights, {"loss": 1 / site.round}

    exp = fed.submit(train, ZERO, 2, name="reported").wait()
    assert pandas.DataFrame(exp.metrics).groupby("site")["loss"].sum().to_dict() == dict.fromkeys("abc", 1.5)
    assert [len(panel.lines) for panel in exp.plot().axes] == [4]

    def run(*arguments, **options):
        return cluster.run("experiments", *arguments, home=fed.home, **options)

    assert "reported" in run("list") and "finished" in run("show", "reported")
    assert "hello from c" in run("logs", "reported")
    run("export", "reported", "-o", "m.safetensors", "--tensorboard", "board")
    assert (tmp_path / "m.safetensors").exists()
    assert [event.value for event in EventAccumulator(str(tmp_path / "board")).Reload().Scalars("train/loss")] == [
        1,
        0.5,
    ]
    assert "is finished" in run("cancel", "reported")
    run("delete", "reported")
    assert "no experiment" in run("show", "reported", ok=False)
