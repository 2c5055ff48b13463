"""Rounds that only move each weight, with TLS and checkpoints on, beside Flower without either."""

import sys
import time

import peer_flower
from harness import Result, isolated, milliseconds, peaks, pid_of
from shards import array_sites, model, moved

import legation
from legation import strategies

KB, MB = 10**3, 10**6
CASES = [(2, KB, 20, 600, 2), (2, 10 * MB, 20, 40, 3), (2, 100 * MB, 20, 7, 5), (8, 10 * MB, 20, 15, 2)]
STRATEGIES = [(strategies.FedAdam(), ("FedAdam", {})), (strategies.Median(), ("FedMedian", {}))]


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


def warm_call(sites, size):
    """Milliseconds for a call that sends weights to each site and gets them back."""
    weights = model(size, 20)
    with federation(sites) as fed, fed.open(lambda site, weights: weights) as call:
        call(weights=weights)
        return milliseconds(lambda: call(weights=weights), repeats=200 if size < MB else 9)


def named(sites, size):
    return f"{sites} sites × {size // MB} MB" if size >= MB else f"{sites} sites × {size // KB} kB"


def run():
    for *case, target in CASES:
        theirs, their_peak = peer_flower.round_rate(*case)
        ours, peak = isolated(round_rate, *case)
        yield Result(named(*case[:2]), "rounds/s", ours, "Flower", theirs, at_least=target)
        if case[1] == 100 * MB:
            yield Result(f"Director's peak, {named(*case[:2])}", "MB", peak, "Flower", their_peak, at_most=500)
    for strategy, their_strategy in STRATEGIES:
        case = 5, 10 * MB, 20, 8
        theirs, _ = peer_flower.round_rate(*case, their_strategy)
        ours, _ = isolated(round_rate, *case, strategy)
        name = f"{type(strategy).__name__}, {named(*case[:2])}"
        yield Result(name, "rounds/s", ours, f"Flower {their_strategy[0]}", theirs, at_least=1)
    theirs = 1000 / peer_flower.round_rate(3, KB, 20, 400)[0]
    ours = isolated(warm_call, 3, KB)
    yield Result(f"A warm `fed.open` call, {named(3, KB)}", "ms", ours, "a round of Flower", theirs, at_most=15)
