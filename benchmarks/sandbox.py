"""What the sandbox costs. Two federations, with it and without, take turns."""

import statistics
import time

from harness import Result, milliseconds
from shards import array_sites

import legation

READS = [
    ("32 floats by 32", (32,), "float32", 100_000, 32),
    ("28×28 by 256", (28, 28), "uint8", 60_000, 256),
    ("224×224×3 by 64", (224, 224, 3), "uint8", 1000, 64),
]


def medians(turns, *measures):
    results = [[measure() for measure in measures] for _ in range(turns)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def start_times():
    """Of `fed.run`, which starts a worker."""
    sites = array_sites(1, (4,), "float32", 100)
    with legation.LocalFederation(sites, sandbox=True) as inside, legation.LocalFederation(sites) as outside:
        return medians(
            40, *(lambda fed=fed: milliseconds(lambda: fed.run(lambda site: 0), 1) for fed in (inside, outside))
        )


def read_rates(shape, dtype, count, batch):
    def pull(site, batch):
        start, samples = time.perf_counter(), 0
        for x, _ in site.data.batches(batch, shuffle=True, epochs=10**6):
            samples += len(x)
            if (seconds := time.perf_counter() - start) > 0.25:
                return samples / seconds

    sites = array_sites(1, shape, dtype, count)
    with (
        legation.LocalFederation(sites, sandbox=True) as inside,
        legation.LocalFederation(sites) as outside,
        inside.open(pull) as confined,
        outside.open(pull) as free,
    ):
        return medians(7, lambda: confined(batch=batch)["site0"], lambda: free(batch=batch)["site0"])


def run():
    inside, outside = start_times()
    yield Result("`fed.run` at one site, in the sandbox", "ms", inside, "Without it", outside, at_most=outside + 50)
    for name, *case in READS:
        # Two federations differ by some percent even if they are alike, so several pairs are started.
        inside, outside = map(statistics.median, zip(*(read_rates(*case) for _ in range(7)), strict=True))
        yield Result(f"Reading {name}, in the sandbox", "samples/s", inside, "Without it", outside, at_least=0.95)
