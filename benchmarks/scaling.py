"""Features that have no peer, each at its usual size and at ten times that. Each function returns milliseconds."""

import itertools
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

import consoles
import exports
import fits
import numpy as np
from experiments import KB, MB, federation, timed_rounds, warm_call
from harness import Growth, isolated, milliseconds
from inquiries import patients
from shards import model, moved

import legation
from legation import metrics, strategies
from legation_shared.audit import Audit


def later_rounds(fed, rounds, *arguments, **options):
    """Times each round after the first two, from the clock that the tasks return."""
    exp = fed.submit(*arguments, rounds + 2, **options).wait(progress=False)
    clock = [row["clock"] for row in exp.metrics if row["site"] is None and "clock" in row]
    return 1000 * (clock[-1] - clock[1]) / rounds


def pooled_auc(count):
    def validate(site, weights):
        labels = np.random.random(count) < 0.3
        return {"auc": metrics.AUC(np.random.normal(size=count) + labels, labels), "clock": time.time() - started}

    started = time.time()
    with federation(3) as fed:
        return [later_rounds(fed, 6, lambda site, w: w, model(KB), validate=validate, validate_on="train")]


def costly_rounds(size):
    def train(site, weights):
        site.correct(weights, 0.1)
        return {name: moved(array, site.name) for name, array in weights.items()}, {"clock": time.time() - started}

    started = time.time()
    with federation(2) as fed:
        scaffold = later_rounds(fed, 3, train, model(size), strategy=strategies.Scaffold())
        return [scaffold, 1000 / timed_rounds(fed, size, 20, 4, compress="int8")]


def call(size):
    return [warm_call(3, size)]


def history(rounds):
    with federation(2) as fed:
        exp = fed.submit(lambda site, weights: (weights, {"loss": 1}), model(KB), rounds).wait(progress=False)
        resuming = milliseconds(lambda: exp.resume(exp.rounds + 1).wait(progress=False), 3)
        return [resuming, milliseconds(lambda: exp.metrics)]


def delivery(size):
    with tempfile.TemporaryDirectory() as folder, federation(2) as fed:
        Path(folder, "base").write_bytes(os.urandom(MB) * (size // MB))
        fed.run(lambda site: None)
        return [milliseconds(lambda: fed.run(lambda site: None, files={"base": folder}), repeats=1)]


def verifying(entries):
    with tempfile.TemporaryDirectory() as folder, mock.patch("os.fsync"), mock.patch("os.fdatasync"):
        audit = Audit(Path(folder))
        for number in range(entries):
            audit.record("sent", user="alice", experiment="run", digest="0" * 64, round=number)
        return [milliseconds(audit.verify, 3)]


def private_round(records):
    import torch

    x = np.random.default_rng(0).random((records, 784), "float32")
    with legation.simulate(legation.ArrayDataset(x, np.arange(records) % 10), 1, sandbox=True) as fed:
        arguments = torch.nn.Linear(784, 10), torch.nn.functional.cross_entropy, 10
        return [milliseconds(lambda: fed.train_private(*arguments, epsilon=3, delta=1e-6).wait(progress=False), 1)]


def setting_up(rows):
    def command(*arguments):
        subprocess.run([sys.executable, "-m", "legation", "envoy", *arguments], check=True, capture_output=True)

    frame, marks, params, _ = exports.hospital(rows)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LEGATION_HOME"] = f"{folder}/home"
        frame.to_csv(f"{folder}/t.csv", index=False, **marks)
        frame.to_parquet(f"{folder}/t.parquet")
        with closing(sqlite3.connect(f"{folder}/t.db")) as database:
            frame.to_sql("visits", database, index=False)
        return [
            milliseconds(lambda: command("init", f"{folder}/site", f"{folder}/t.csv"), 1),
            milliseconds(lambda: command("check", "-sc", f"{folder}/site/shard_config.yaml"), 1),
            exports.opening(f"{folder}/t.parquet", params, 3),
            exports.opening(f"{folder}/t.db", params | {"query": "SELECT * FROM visits"}, 1),
        ]


def questions(rows):
    """Each time for a cohort that has not been asked about."""
    ages = itertools.count(30, 2)
    with fits.federated(patients(rows)) as table:
        asking = [
            lambda cohort: cohort.describe(by="arm"),
            lambda cohort: cohort.crosstab("sex", "stage"),
            lambda cohort: cohort.quantiles("bmi"),
            lambda cohort: cohort.kaplan_meier("time", "event", [365, 730, 1095], by="arm"),
        ]
        return [milliseconds(lambda ask=ask: ask(table.where(f"age > {next(ages)}")), 3) for ask in asking]


# Each function, its usual size, and a name for each time that it returns.
FEATURES = [
    (pooled_auc, 100_000, ["A round with a pooled AUC, 3 sites × 100,000 scores"]),
    (costly_rounds, 10 * MB, ["A round of Scaffold, 2 sites × 10 MB", "A round with `int8`, 2 sites × 10 MB"]),
    (call, MB, ["A warm `fed.open` call, 3 sites × 1 MB"]),
    (history, 100, ["One more round by `resume`, after 100", "`exp.metrics` of 100 rounds"]),
    (delivery, 100 * MB, ["100 MB of `files` to 2 sites"]),
    (verifying, 5000, ["Verifying 5,000 audit entries"]),
    (private_round, 6000, ["`train_private` from submit to round 10, on 6,000 records"]),
    (
        setting_up,
        100_000,
        [f"{what}, 100,000 rows" for what in ("`envoy init`", "`envoy check`", "Opening Parquet", "Opening SQLite")],
    ),
    (
        questions,
        100_000,
        [f"`{what}`, 100,000 rows over 3 sites" for what in ("describe", "crosstab", "quantiles", "kaplan_meier")],
    ),
    (
        consoles.slowest_pages,
        100,
        [f"The {whose} slowest console page, after 100 experiments" for whose in ("operator's", "researcher's")],
    ),
]


def run():
    for measure, size, cases in FEATURES:
        times = isolated(measure, size), isolated(measure, 10 * size)
        yield from itertools.starmap(Growth, zip(cases, *times, strict=True))
