"""Installed copies, and parties with different environments."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, assert_same, labels, site


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(tmp_path, route):
    def python(*arguments, **options):
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
        [source] = tmp_path.glob("*.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "lib", source)
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "lib")}}
    assert python("-c", "import legation_envoy as e; print(e.__file__)", **outside).startswith(str(tmp_path))
    said = python("-m", "legation", "demo", **outside)
    assert said.count("online") == 3
    assert float(re.search(r"accuracy ([\d.]+)%", said)[1]) > 90
    assert route == "git" or float(re.search(r"federated +([\d.]+)%", said)[1]) > 85


def test_importing_is_light():
    code = "import sys, legation.cli; assert not {'numpy', 'grpc', 'pydantic'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif("LEGATION_TEST_PEER" not in os.environ, reason="`make test-bounds` names a second Python")
def test_sites_on_another_python_agree_to_the_bit(cluster):
    def train(site, weights):
        order = np.concatenate([y for _, y in site.data.batches(7, shuffle=True, seed=site.round)])
        return {"w": weights["w"] / 3 + order}

    cluster.director(python=os.environ["LEGATION_TEST_PEER"])
    cluster.envoy("here", site())
    cluster.envoy("there", site(), python=os.environ["LEGATION_TEST_PEER"])
    fed = cluster.federation()
    assert len(set(fed.run(lambda site: sys.version).values())) == 2
    assert_same(*(fed.submit(train, {"w": np.zeros(100)}, 3, sites=name).wait().weights() for name in fed.shards))
    assert labels(fed.dataset().batches(64)) == [*range(100)] * 2
