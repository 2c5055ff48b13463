"""Rounds under masks, with TLS, checkpoints and the sandbox on, beside Flower's SecAgg+ without any of them."""

import statistics
import time
from itertools import pairwise

import peer_secagg
from experiments import KB, MB, federation
from harness import Result, isolated, peaks, pid_of
from shards import model, moved


def round_ms(sites, size, rounds, secure=True):
    """The median after the first round, and the director's peak megabytes."""

    def train(site, weights):
        for tensor in weights.values():
            tensor[::1000] += 0.001  # or the masked sum would find nothing to send
        return {name: moved(array, site.name) for name, array in weights.items()}, {"clock": time.time() - started}

    started = time.time()
    with federation(sites) as fed, peaks(pid_of(fed, "director")) as memory:
        exp = fed.submit(train, model(size), rounds + 1, secure=secure).wait(progress=False)
        clock = [row["clock"] for row in exp.metrics if row["site"] is None]
        return 1000 * statistics.median(later - earlier for earlier, later in pairwise(clock[1:])), memory[0]


def run():
    cases = [(3, KB, 100, None), (3, 10 * MB, 20, 2.5), (5, 40 * MB, 6, 2.5), (3, 100 * MB, 4, None), (50, MB, 4, None)]
    for sites, size, rounds, target in cases:
        name = f"Secure, {sites} sites × {f'{size // MB} MB' if size >= MB else '1 kB'}"
        (ours, peak), theirs = (
            isolated(round_ms, sites, size, rounds),
            isolated(peer_secagg.round_ms, sites, size, rounds),
        )
        plain, _ = isolated(round_ms, sites, size, rounds, False)
        yield Result(name, "ms", ours, "Flower SecAgg+", theirs, at_least=target)
        yield Result(name, "ms", ours, "A plain round", plain, at_least=0.5 if sites == 3 else None)
        if size == 100 * MB:
            yield Result(f"Director's peak, {name.lower().replace('mb', 'MB')}", "MB", peak, at_most=500)
