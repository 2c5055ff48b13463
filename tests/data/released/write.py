"""Wrote the folder 612b026: homes and stream states in version 1 of every format. Its keys guard nothing.

Run it with a release's packages and tests/ on PYTHONPATH: write.py FOLDER
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image
from support import Cluster, labels, site, until

import legation


def train(site, weights, rate):
    time.sleep(0.1)
    _, y = next(site.data.batches(5, shuffle=True))
    site.state["drift"] = site.state.get("drift", 0) * 0.9 + y
    return {"w": weights["w"] * rate + site.state["drift"]}, {"loss": 1 / site.round}


def validate(site, weights):
    site.state["calls"] = site.state.get("calls", 0) + 1
    return {"calls": site.state["calls"], "score": weights["w"][0] % 1}


def submit(fed, name, rate=0.9):
    options = {"validate": validate, "validate_on": "train", "best": ("score", "max"), "params": {"rate": rate}}
    strategy = legation.strategies.FedYogi(lr=1)
    return fed.submit(train, {"w": np.zeros(5)}, 8, name=name, seed=7, strategy=strategy, **options)


def digest_of(exp):
    return until(lambda: exp.waiting_for.get("oslo")).split()[-1]


def halfway(stream):
    for _ in range(3):
        next(stream)
    return {"state": stream.state_dict(), "rest": labels(stream)}


def write(cluster, target):
    cluster.environment = lambda home="hq": {**os.environ, "LEGATION_HOME": str(cluster.folder / home)}
    (cluster.folder / "director.yaml").write_text("certificate_days: 3650")
    director = cluster.director("-c", "director.yaml")
    for name, config in (("oslo", site(access={"stream": ["alice"]})), ("lima", site("Augmenting", start=100))):
        cluster.envoy(name, config, "--invite", cluster.invite("site", name), home=name)
    alice, _ = cluster.user("alice"), cluster.user("mallory")
    cluster.run("revoke", "mallory")

    rejected = submit(alice, "rejected", rate=0.5)
    cluster.run("envoy", "reject", digest_of(rejected), "--reason", "Too slow", home="oslo")
    finished = submit(alice, "finished")
    cluster.run("envoy", "approve", digest_of(finished), home="oslo")
    finished.wait()
    waiting = submit(alice, "waiting", rate=0.7)

    for number in range(12):
        (folder := target / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(folder / f"{number}.png")
    expected = {
        "address": cluster.address,
        "last": finished.weights()["w"].tolist(),
        "best": finished.weights("best")["w"].tolist(),
        "metrics": finished.metrics,
        "waiting": digest_of(waiting),
        "stream": halfway(alice.dataset().batches(32, shuffle=True, seed=1)),
        "images": halfway(legation.readers.image_folder(target / "images").batches(2, shuffle=True, seed=1)),
    }
    interrupted = submit(alice, "interrupted")
    until(lambda: interrupted.round >= 3)
    director.terminate()
    director.wait()
    cluster.close()
    expected["audit"] = cluster.run("audit", home="oslo")
    (target / "expected.json").write_text(json.dumps(expected))
    for home in ("hq", "oslo", "lima", "alice", "mallory"):
        shutil.copytree(cluster.folder / home, target / home, ignore=shutil.ignore_patterns("reserve"))
    for name in ("oslo.yaml", "lima.yaml"):
        shutil.copy(cluster.folder / name, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Cluster(Path(scratch))) as running:
        write(running, Path(sys.argv[1]).absolute())
