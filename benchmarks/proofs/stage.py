"""What the proofs share. Importing it makes the tests' and the benchmarks' helpers importable."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "tests")]
from support import Cluster

import legation

BENCHMARKS = str(Path(__file__).parents[1])


@contextmanager
def cluster():
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as running:
        yield running


def submit(fed, rounds, **options):
    """An experiment that depends on its shuffles, its generators, site.state and the server optimiser's state."""

    def train(site, weights):
        site.state["drift"] = site.state.get("drift", 0) * 0.9 + np.random.normal(size=64)
        x, _ = next(site.data.batches(64, shuffle=True))
        return {"w": weights["w"] * 0.9 + site.state["drift"] + x[:, 0]}

    def validate(site, weights):
        return {"sum": weights["w"].sum()}

    strategy = legation.strategies.FedAdam(lr=1)
    return fed.submit(train, {"w": np.zeros(64)}, rounds, validate=validate, seed=7, strategy=strategy, **options)


def skip(reason):
    """Ends with the status that marks a skipped test, so that it cannot be taken for a pass."""
    print(f"SKIPPED: {reason}", file=sys.stderr)
    sys.exit(77)


def report(line, holds):
    print(line + ("" if holds else "  FAILED"), flush=True)
    return holds
