"""Warm calls, pooled metrics, SCAFFOLD and delivered files, with TLS and checkpoints on."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import peer_flower
from experiments import KB, MB, federation
from harness import Result, isolated, megabytes, milliseconds, peaks, pid_of
from shards import model, moved

from legation import metrics, strategies


def warm_call(sites, size):
    """Milliseconds for a call that sends weights to each site and gets them back."""
    weights = model(size, 20)
    with federation(sites) as fed, fed.open(lambda site, weights: weights) as call:
        call(weights=weights)
        return milliseconds(lambda: call(weights=weights), repeats=300 if size < MB else 15)


def later_rounds(fed, rounds, *arguments, **options):
    """Milliseconds for each round after the first two, from the clock that the tasks return."""
    exp = fed.submit(*arguments, rounds + 2, **options).wait(progress=False)
    clock = [row["clock"] for row in exp.metrics if row["site"] is None and "clock" in row]
    return 1000 * (clock[-1] - clock[1]) / rounds


def round_with_auc(count):
    def validate(site, weights):
        labels = np.random.random(count) < 0.3
        return {"auc": metrics.AUC(np.random.normal(size=count) + labels, labels), "clock": time.time() - started}

    started = time.time()
    with federation(3) as fed:
        return later_rounds(fed, 10, lambda site, w: w, model(KB), validate=validate, validate_on="train")


def scaffold_rate(size):
    def train(site, weights):
        site.correct(weights, 0.1)
        return {name: moved(array, site.name) for name, array in weights.items()}, {"clock": time.time() - started}

    started = time.time()
    with federation(2) as fed:
        return 1000 / later_rounds(fed, 15, train, model(size, 20), strategy=strategies.Scaffold())


def delivery(gigabytes):
    """Seconds to deliver them to two sites, and the most that any process grew."""
    with tempfile.TemporaryDirectory() as folder, federation(2) as fed:
        for number in range(2 * gigabytes):
            Path(folder, f"part-{number}").write_bytes(os.urandom(MB) * 500)

        def deliver():
            fed.run(lambda site: len(list(site.path("base").iterdir())), files={"base": folder})

        fed.run(lambda site: None)
        pids = [os.getpid(), *(pid_of(fed, name) for name in ("director", "site0", "site1"))]
        before = list(map(megabytes, pids))
        with peaks(*pids) as memory:
            seconds = milliseconds(deliver, repeats=1) / 1000
        return seconds, max(np.subtract(memory, before))


def run():
    for sites, size, rounds in ((3, KB, 600), (3, 10 * MB, 20), (10, KB, 200)):
        theirs = 1000 / peer_flower.round_rate(sites, size, 20, rounds)[0]
        case = f"A warm `fed.open` call, {sites} sites × {f'{size // MB} MB' if size >= MB else '1 kB'}"
        target = 15 if (sites, size) == (3, KB) else None
        yield Result(case, "ms", isolated(warm_call, sites, size), "A round of Flower", theirs, at_most=target)
    theirs = peer_flower.round_rate(2, 10 * MB, 20, 20)[0]
    yield Result("Scaffold, 2 sites × 10 MB", "rounds/s", isolated(scaffold_rate, 10 * MB), "Flower FedAvg", theirs)
    for count in (1000, 1_000_000):
        yield Result(f"A round with a pooled AUC, 3 sites × {count:,} scores", "ms", isolated(round_with_auc, count))
    seconds, growth = isolated(delivery, 2)
    yield Result("2 GB of `files` to 2 sites", "ms", 1000 * seconds)
    yield Result("2 GB of `files`, the most that a process grows", "MB", growth, at_most=200)
