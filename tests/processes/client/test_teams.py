"""Listing, repeating, sharing and watching experiments."""

import os
import shutil
import time

import numpy as np
import pytest
from support import assert_same, site, until

import legation
from legation import metrics, strategies


def train(site, weights, lr):
    print("a hidden", "line")
    return {"w": weights["w"] + lr * np.random.random()}, {"loss": site.round}


def test_the_settings_submit_it_again(fed):
    options = {"strategy": strategies.FedAdam(lr=0.5), "fraction": 0.5, "sites": ["a", "c"], "train_on": "val"}
    exp = fed.submit(train, {"w": np.ones(2)}, 3, params={"lr": np.float32(2)}, files={"f": __file__}, **options).wait()
    again = fed.submit(train, exp.weights(0), **exp.settings).wait()
    assert_same(again.weights(), exp.weights())
    assert again.settings == exp.settings and fed.experiments()[-2:] == [exp, again]
    assert exp.name in repr(fed.experiments()) and exp.name in fed.experiments()._repr_html_()


def test_a_share_gives_reading_but_no_hidden_text(cluster):
    def failing(site, weights, lr):
        if site.round == 2:
            raise ValueError("a hidden " + "message")
        return train(site, weights, lr)

    director = cluster.director()
    cluster.envoy("oslo", site())
    alice, bob = cluster.user("alice"), cluster.user("bob")
    exp = alice.submit(failing, {"w": np.zeros(1)}, 2, params={"lr": 1}, name="study")
    until(lambda: exp.status == "failed")
    with pytest.raises(legation.NotFound, match='no user "bobby"'):
        exp.share("bobby")
    assert (exp.shared_with, bob.experiments()) == ([], [])
    exp.share("bob")
    director.crash()
    cluster.director()
    [shared] = bob.experiments()
    assert (shared.user, shared.metrics, shared.source) == ("alice", exp.metrics, exp.source)
    assert_same(shared.weights(), exp.weights())
    assert "a hidden line" in exp.log and "a hidden message" in exp.error and "ValueError" in shared.error
    assert not any(text in shared.log + shared.error + repr(shared) for text in ("a hidden line", "a hidden message"))
    for change in (shared.cancel, shared.delete, shared.resume, lambda: shared.share("admin")):
        with pytest.raises(legation.AccessDenied, match='belongs to user "alice"'):
            change()
    exp.unshare("bob")
    assert not bob.experiments()
    exp.share("bob")
    cluster.run("revoke", "bob")
    shutil.rmtree(cluster.folder / "bob")
    assert not cluster.user("bob").experiments() and not exp.shared_with


def test_wait_shows_each_sites_progress(fed, tmp_path, capsys):
    def train(site, weights, flag):
        list(site.data.batches(50))
        while site.name == "b" and not os.path.exists(flag):
            time.sleep(0.01)
        return weights

    exp = fed.submit(train, {}, 2, params={"flag": str(tmp_path / "flag")})
    until(lambda: exp.progress == {"a": "done", "b": "train, 300 samples read", "c": "done"})
    with pytest.raises(legation.Timeout):
        exp.wait(0.6)
    assert "a: done; b: train, 300 samples read; c: done" in capsys.readouterr().err
    (tmp_path / "flag").touch()
    assert exp.wait().progress == {}


def test_pooled_metrics_in_best_plots_and_exports(fed, tmp_path):
    def validate(site, weights):
        offset = {"a": 0, "b": 10, "c": 20}[site.name] * (site.round != 2)
        scores, labels = 1e9 + offset + np.arange(4), [0, 0, 1, 1] if site.name != "c" else [0] * 4
        return {"auc": metrics.AUC(scores, labels), "confusion": metrics.Confusion([0, 1, 1, 1], labels, 2)}

    exp = fed.submit(lambda site, w: w, {}, 3, validate=validate, best=("auc", "max")).wait()
    overall = [row for row in exp.metrics if "auc" in row and not row["site"]]
    assert [row["auc"] for row in overall] == [0.375, 0.875, 0.375] and overall[0]["confusion"] == [[3, 5], [0, 4]]
    assert (exp.best_round, exp.remarks) == (2, [])
    assert exp.plot("confusion").axes[0].lines[-1].get_ydata()[0] == 7 / 12
    exp.export_tensorboard(tmp_path), exp.export_tensorboard(tmp_path)
    assert len(list(tmp_path.glob("*tfevents*"))) == 1
