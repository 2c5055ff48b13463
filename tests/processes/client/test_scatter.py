"""Dividing data among ranks, and among simulated sites."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, TESTS, labels, on_loopback, torchrun, vectors

import legation


def test_chainermns_partitions():
    for case in vectors("scatter"):
        parts = case.pop("parts")
        assert [legation.scatter_indices(rank=rank, **case).tolist() for rank in range(case["size"])] == parts


@pytest.mark.parametrize("kind", ["mpi", "gloo"])
def test_two_real_ranks(fed, tmp_path, kind):
    program = [TESTS / "rank_program.py", kind, fed.home, tmp_path]
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-n", "2", sys.executable, *program]
    subprocess.run(mpiexec if kind == "mpi" else torchrun(*program), check=True, env=on_loopback(), timeout=90)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for rank, found in enumerate(ranks):
        assert found["local"] == legation.scatter_indices(11, 2, rank, True, 42).tolist()
        assert found["remote"] == list(range(300 * rank, 300 * rank + 300))
        assert (found["empty"], found["errors"]) == (0, ["SampleError", "InvalidArgument"])
    assert ranks[0]["local bytes"] < 7 * 8000
    if kind == "gloo":
        for batches in zip(ranks[0]["epochs"], ranks[1]["epochs"], strict=True):
            assert len(batches[0]) == len(batches[1])
            assert sorted(label for batch in batches[0] + batches[1] for label in batch) == list(range(600))
        assert ranks[0]["epochs"][0] != ranks[0]["epochs"][1]


def test_the_torchrun_example():
    said = subprocess.check_output(torchrun(ROOT / "examples/torchrun_digits.py"), env=on_loopback(), text=True)
    assert float(re.search(r"accuracy ([\d.]+)%", said)[1]) > 85


@pytest.mark.parametrize("split", ["equal", "lognormal", "dirichlet"])
def test_simulated_sites_divide_the_data(split):
    data = legation.ArrayDataset(np.arange(900), np.arange(900) % 3)
    with legation.simulate({"train": data, "val": data}, 3, split, seed=1, alpha=0.1) as fed:
        assert sorted(x for x, _ in fed.dataset()) == list(range(900))
        counts = {
            name: np.array(
                [np.bincount(labels(fed.dataset(name, site).batches(99)), minlength=3) for site in fed.shards]
            )
            for name in ("train", "val")
        }
    sizes = counts["train"].sum(axis=1)
    assert (sizes == counts["val"].sum(axis=1)).all()
    assert (sizes.max() == sizes.min()) == (split == "equal") or split == "dirichlet"
    assert ((counts["train"].max(axis=1) / sizes).max() > 0.7) == (split == "dirichlet")
