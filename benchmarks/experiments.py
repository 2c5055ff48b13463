"""Rounds that only move each weight, with TLS and checkpoints on, beside Flower without either."""

import itertools
import sys
import time

import peer_flower
import peer_tf_service
from harness import Result, isolated, megabytes, milliseconds, peaks, pid_of
from shards import array_sites, model, moved
from streaming import IMAGES

import legation
from legation import strategies

KB, MB = 10**3, 10**6
CASES = [(2, KB, 20, 600, 2), (2, 10 * MB, 20, 40, 3), (2, 100 * MB, 20, 7, 5), (8, 10 * MB, 20, 15, 2)]
STRATEGIES = [
    (strategies.FedAvgM(), ("FedAvgM", {"server_momentum": 0.9})),
    (strategies.FedAdam(), ("FedAdam", {})),
    (strategies.FedYogi(), ("FedYogi", {})),
    (strategies.FedAdagrad(), ("FedAdagrad", {})),
    (strategies.Median(), ("FedMedian", {})),
    (strategies.TrimmedMean(), ("FedTrimmedAvg", {})),
    (strategies.Krum(), ("Krum", {"num_malicious_clients": 1})),
    (strategies.GeometricMedian(), ("FedMedian", {})),  # Flower has no geometric median
]


def federation(sites):
    return legation.LocalFederation(array_sites(sites, (4,), "float32", 100), sandbox=sys.platform == "linux")


def timed_rounds(fed, size, tensors, rounds, **options):
    """Rounds a second after the first."""

    def train(site, weights):
        return {name: moved(array, site.name) for name, array in weights.items()}, {"clock": time.time() - started}

    started = time.time()
    exp = fed.submit(train, model(size, tensors), rounds + 1, **options)
    clock = [row["clock"] for row in exp.wait(progress=False).metrics if row["site"] is None]
    return (rounds - 1) / (clock[-1] - clock[1])


def round_rate(sites, size, tensors, rounds, strategy=None):
    """Also gives the director's peak megabytes."""
    with federation(sites) as fed, peaks(pid_of(fed, "director")) as memory:
        return timed_rounds(fed, size, tensors, rounds, strategy=strategy or strategies.FedAvg()), memory[0]


def growth_over_rounds():
    with federation(2) as fed:
        exp = fed.submit(lambda site, weights: weights, model(KB), 2200)
        while exp.round < 200:
            time.sleep(0.01)
        before = megabytes(pid_of(fed, "director"))
        exp.wait(progress=False)
        return megabytes(pid_of(fed, "director")) - before


def first_round():
    with federation(2) as fed:
        return milliseconds(lambda: fed.submit(lambda site, w: w, model(KB), 1).wait(progress=False), repeats=1)


def rate_at_the_site():
    def pull(site):
        start, count = time.perf_counter(), 0
        for x, _ in site.data.batches(64, shuffle=True, epochs=40):
            count += len(x)
        return count / (time.perf_counter() - start)

    with legation.LocalFederation(array_sites(1, *IMAGES)) as fed:
        return fed.run(pull)["site0"]


def _name(sites, size):
    return f"{sites} sites × {size // MB} MB" if size >= MB else f"{sites} sites × {size // KB} kB"


def run():
    for *case, target in [*CASES, (2, 2 * MB, 2000, 15, 1), (2, 20 * MB, 20_000, 4, 1)]:
        (theirs, their_peak), (ours, peak) = peer_flower.round_rate(*case), isolated(round_rate, *case)
        name = _name(*case[:2]) + f" in {case[2]:,} tensors" * (case[2] > 20)
        yield Result(name, "rounds/s", ours, "Flower", theirs, at_least=target)
        if case[1] == 100 * MB:
            yield Result(f"Director's peak, {name}", "MB", peak, "Flower", their_peak, at_most=500)
            yield Result(
                "Director's peak, 8 sites × 100 MB", "MB", isolated(round_rate, 8, 100 * MB, 20, 3)[1], at_most=peak
            )
    for (ours, theirs), case in itertools.product(STRATEGIES, [(5, 10 * MB, 20, 6), (5, 100 * MB, 20, 3)]):
        rates = isolated(round_rate, *case, ours)[0], f"Flower {theirs[0]}", peer_flower.round_rate(*case, theirs)[0]
        yield Result(f"{type(ours).__name__}, {_name(*case[:2])}", "rounds/s", *rates, at_least=1)
    yield Result("Director's growth over 2,000 small rounds", "MB", isolated(growth_over_rounds), at_most=5)
    yield Result("Submit to the end of round 1", "ms", isolated(first_round), at_most=2000)
    ours, theirs = isolated(rate_at_the_site), isolated(peer_tf_service.array_rate, *IMAGES, 64)
    yield Result("224×224×3 by 64, in a task", "samples/s", ours, "tf.data service", theirs, at_least=2)
