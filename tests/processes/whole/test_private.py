"""fed.train_private, with real processes."""

import json
import math
import shutil

import pytest
from descriptors import SECRET
from support import HAS_SANDBOX, assert_same, awaited, site, until

import legation

BUDGET = {"privacy": {"epsilon": 5, "delta": 1e-5}, "sandbox": HAS_SANDBOX}


def train(fed, rounds=3, epsilon=2, **options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 8).requires_grad_(False), torch.nn.Linear(8, 2))
    settings = {"epsilon": epsilon, "delta": 1e-6, "batch_size": 100, "steps": 10, "lr": 1} | options
    return fed.train_private(model, torch.nn.functional.cross_entropy, rounds, **settings)


def test_it_learns_within_a_budget_that_outlasts_users_and_restarts(cluster):
    cluster.director()
    config = site("Separable", {"private": ["alice", "bob"], "errors": ["alice"]}, is_spoilt=True) | BUDGET
    envoy, alice, bob = cluster.envoy("oslo", config), cluster.user("alice"), cluster.user("bob")
    assert alice.budgets() == {"oslo": (5, 1e-5)}
    exp = train(alice, epsilon=3, validate=True, best=("accuracy", "max")).wait()
    assert exp.metrics[-1]["accuracy"] > 0.75 and set(exp.metrics[0]) == {"round", "phase", "site", "num_examples"}
    assert (exp.weights()["0.weight"] == exp.weights(0)["0.weight"]).all() and SECRET not in exp.log
    assert envoy.says("counted as zero") and "counted as zero" not in exp.log
    with pytest.raises(legation.InvalidArgument, match='gives only "accuracy"'):
        train(alice, validate=True, best=("loss", "min"))
    assert (exp.privacy, bob.budgets()) == ({"oslo": (3, 1e-6)}, {"oslo": (2, 9e-6)})
    with pytest.raises(legation.InvalidArgument, match="set for 3 rounds"):
        exp.resume(4)
    exp.delete()
    envoy.crash()
    cluster.envoy("oslo")
    with pytest.raises(legation.ExperimentFailed, match='"oslo", before round 1.*epsilon 2 and delta 9e-06 left'):
        (refused := train(bob, epsilon=2.5)).wait()
    assert refused.privacy == {"oslo": (0, 0)} and refused.settings["epsilon"] == 2.5

    assert awaited(bob.submit(lambda site, w: w, {}, 1))
    digest = awaited(other := train(cluster.federation(), rounds=1))
    assert "epsilon 2 and delta 1e-06 in all" in cluster.run("envoy", "review", digest)
    cluster.run("envoy", "approve", digest)
    assert other.wait() and alice.budgets() == {"oslo": (0, 8e-6)}
    assert cluster.run("audit", "-n", "oslo").count(" charged ") == 2


def test_a_repeated_round_sends_the_same_bytes_and_spends_nothing_twice(cluster):
    director = cluster.director()
    envoy = cluster.envoy("oslo", site("Separable") | BUDGET, "--invite", cluster.invite("site", "oslo"), home="oslo")
    envoy.crash()
    exp = train(fed := cluster.federation(), validate=True)
    director.crash()
    shutil.copytree(cluster.folder / "hq", cluster.folder / "before")
    director, envoy = cluster.director(), cluster.envoy("oslo", home="oslo")
    first = [dict(exp.wait().weights()), exp.metrics]
    director.crash(), envoy.crash()
    cluster.director(home="before"), cluster.envoy("oslo", home="oslo")
    again = cluster.federation("before").experiment(exp.name).wait()
    assert_same(
        [{name: t.numpy() for name, t in again.weights().items()}, again.metrics],
        [{name: t.numpy() for name, t in first[0].items()}, first[1]],
    )
    entries = list(map(json.loads, cluster.run("audit", "--json", home="oslo").splitlines()))
    assert sum(entry.get("repeated", False) for entry in entries) == 6 and fed.budgets() == {"oslo": (3, 9e-6)}


def test_it_combines_with_masks_and_a_refusal_costs_the_other_sites_nothing():
    sites = {name: site("Separable", seed=at) | {"privacy": {"secure_sum": 3}} for at, name in enumerate("abc")}
    sites["c"]["privacy"] |= {"epsilon": 3, "delta": 1e-5}
    sites["b"]["privacy"] |= {"epsilon": 9, "delta": 1e-5}
    with legation.LocalFederation(sites) as fed:
        for options, said in (({}, "secure_sum"), ({"secure": True, "epsilon": 4}, '"c".*epsilon 3 and')):
            with pytest.raises(legation.ExperimentFailed, match=said):
                train(fed, **options).wait()
        exp = train(fed, secure=True, validate_on="val").wait()
        assert {row["site"] for row in exp.metrics} == {None} and exp.metrics[-1]["accuracy"] > 0.8
        until(lambda: fed.budgets() == {"a": (math.inf, math.inf), "b": (7, 9e-6), "c": (1, 9e-6)})


def test_wrong_arguments_are_refused_at_submit(fed):
    for options, said in (
        ({"epsilon": 0}, "epsilon"),
        ({"best": ("loss", "min")}, "needs validate"),
        ({}, "float32 of shape .1, 4"),
    ):
        with pytest.raises(legation.InvalidArgument, match=said):
            train(fed, **options)


@pytest.mark.parametrize(
    ("privacy", "said"), [({}, "needs a budget"), ({"epsilon": 1}, "both epsilon and delta"), ({"secure_sum": 2}, "3")]
)
def test_access_private_needs_a_budget(cluster, privacy, said):
    config = site(access={"private": "*"}) | {"privacy": privacy}
    assert said in cluster.envoy("oslo", config, wait=False).refusal()
