"""Rounds under masks, with TLS, checkpoints and the sandbox on, beside Flower's SecAgg+ without any of them."""

import statistics
import time
from itertools import pairwise

import peer_secagg
from experiments import MB, federation, named
from harness import Result, isolated
from shards import model, moved


def round_ms(sites, size, rounds, secure=True):
    """The median after the first round."""

    def train(site, weights):
        return {name: moved(array, site.name) for name, array in weights.items()}, {"clock": time.time() - started}

    started = time.time()
    with federation(sites) as fed:
        exp = fed.submit(train, model(size), rounds + 1, secure=secure).wait(progress=False)
        clock = [row["clock"] for row in exp.metrics if row["site"] is None]
        return 1000 * statistics.median(later - earlier for earlier, later in pairwise(clock[1:]))


def run():
    for sites, size, rounds, target in ((3, 10 * MB, 15, 2.5), (3, 100 * MB, 4, None), (30, MB, 4, None)):
        name = f"A secure round, {named(sites, size)}"
        ours = isolated(round_ms, sites, size, rounds)
        yield Result(name, "ms", ours, "Flower SecAgg+", isolated(peer_secagg.round_ms, sites, size, rounds), target)
        if target:
            yield Result(name, "ms", ours, "a plain round", isolated(round_ms, sites, size, rounds, False), 0.5)
