"""Getting ready has a deadline, like any task."""

import importlib

import pytest
from support import site

import legation


def test_a_worker_that_never_gets_ready_is_stopped(cluster, monkeypatch):
    patch = "from legation_director.experiments import session\nsession.LEAST_START_SECONDS = 0\n"
    (cluster.folder / "sitecustomize.py").write_text(patch)
    cluster.director(PYTHONPATH=str(cluster.folder))
    cluster.envoy("oslo", site())
    (cluster.folder / "own").mkdir()
    (cluster.folder / "own/stuck.py").write_text(
        "import os, time\n"
        "if os.path.exists('code'): time.sleep(600)\n"  # only in a worker
        "def train(site, weights): return weights\n"
    )
    monkeypatch.syspath_prepend(cluster.folder / "own")
    exp = cluster.federation().submit(importlib.import_module("stuck").train, {}, 1, round_timeout=1)
    with pytest.raises(legation.ExperimentFailed, match='"oslo", before round 1: Its worker was not ready after 1 s'):
        exp.wait(30)
