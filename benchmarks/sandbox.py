"""What the sandbox costs. Two federations, with it and without, take turns."""

import statistics
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from harness import Result, milliseconds
from shards import array_sites

import legation

READS = [
    ("28×28 by 256", (28, 28), "uint8", 60_000, 256),
]


def in_turns(measure, sites, pairs, turns):
    """The medians with the sandbox and without. Which starts first, and which goes first, changes each time."""
    results = {True: [], False: []}
    for pair in range(pairs):
        order = [True, False] if pair % 2 else [False, True]
        with ExitStack() as stack:
            feds = {is_on: stack.enter_context(legation.LocalFederation(sites, sandbox=is_on)) for is_on in order}
            measures = {is_on: stack.enter_context(measure(fed)) for is_on, fed in feds.items()}
            for _ in range(turns):
                order.reverse()
                for is_on in order:
                    results[is_on].append(measures[is_on]())
    return statistics.median(results[True]), statistics.median(results[False])


@contextmanager
def starting(fed):
    """`fed.run` starts a worker."""
    yield lambda: milliseconds(lambda: fed.run(lambda site: 0), repeats=1)


@contextmanager
def reading(batch, fed):
    def pull(site, batch):
        start, samples = time.perf_counter(), 0
        for x, _ in site.data.batches(batch, shuffle=True, epochs=10**6):
            samples += len(x)
            if (seconds := time.perf_counter() - start) > 0.15:
                return samples / seconds

    with fed.open(pull) as call:
        call(batch=batch)
        yield lambda: call(batch=batch)["site0"]


def run():
    inside, outside = in_turns(starting, array_sites(1, (4,), "float32", 100), pairs=2, turns=8)
    yield Result("`fed.run` at one site, in the sandbox", "ms", inside, "Without it", outside, at_most=outside + 50)
    for name, *data, batch in READS:
        inside, outside = in_turns(partial(reading, batch), array_sites(1, *data), pairs=2, turns=12)
        yield Result(f"Reading {name}, in the sandbox", "samples/s", inside, "Without it", outside, at_least=0.95)
