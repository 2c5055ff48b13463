"""PyTorch's DataLoader over data at a site, beside one over the same arrays in its own process."""

import itertools
import statistics
import time

from harness import Result, isolated
from shards import Plain, array_sites
from streaming import IMAGES, MNIST, label

import legation

CASES = [(MNIST, 32, 0), (MNIST, 256, 0), (MNIST, 32, 2), (MNIST, 256, 2), (IMAGES, 32, 0)]


def compare(dataset, batch, workers):
    """The median samples a second over the dataset, and over a local copy. The two take turns."""
    from torch.utils.data import DataLoader

    def endless(data):
        options = {"num_workers": workers, "multiprocessing_context": "fork", "persistent_workers": True}
        loader = DataLoader(data, batch, shuffle=True, drop_last=True, **(options if workers else {}))
        return itertools.chain.from_iterable(itertools.repeat(loader))

    def timed(batches):
        start = time.perf_counter()
        for count, _ in enumerate(batches, 1):
            if (seconds := time.perf_counter() - start) > 0.3:
                return count * batch / seconds

    sides = endless(dataset), endless(Plain(*next(dataset.batches(len(dataset)))))
    turns = [[timed(side) for side in sides] for _ in range(6)]
    return [statistics.median(rates) for rates in zip(*turns[1:], strict=True)]


def in_a_task(site, batch, workers):
    return compare(site.data, batch, workers)


def measure(data, batch, workers):
    with legation.LocalFederation(array_sites(1, *data), sandbox=True) as fed:
        at_the_site = fed.run(in_a_task, {"batch": batch, "workers": workers})["site0"]
        return {"`site.data`": at_the_site, "`fed.dataset()`": compare(fed.dataset(), batch, workers)}


def run():
    for data, batch, workers in CASES:
        for place, (ours, theirs) in isolated(measure, data, batch, workers).items():
            case = f"{place}, {label(data, batch)}" + (f", {workers} workers" if workers else "")
            yield Result(case, "samples/s", ours, "local DataLoader", theirs, at_least=1)
