"""The other ways in: `map`, DataLoader, `ds[i]` and `fed.run`, each also at ten times the size."""

import itertools
import subprocess
import sys

import numpy as np
import peer_bare_grpc
from experiments import federation
from harness import Result, isolated, milliseconds, rate
from shards import Plain, array_sites, arrays
from streaming import MNIST

import legation


def scaled(sample):
    return sample[0] / np.float32(255), sample[1]


class Scaled(Plain):
    def __getitem__(self, index):
        return scaled(super().__getitem__(index))


def loader_rate(dataset, workers, batch=256):
    from torch.utils.data import DataLoader

    options = {"batch_size": batch, "shuffle": True, "drop_last": True} if batch else {"batch_size": None}
    loader = DataLoader(dataset, num_workers=workers, persistent_workers=bool(workers), **options)
    return rate(itertools.chain.from_iterable(itertools.repeat(loader)), 256)


def datasets(count):
    """The baseline is PyTorch's DataLoader over the same data in this process, with no network."""
    from legation.pytorch import ShardedBatches

    x, y = arrays(*MNIST[:2], count)
    with legation.LocalFederation(array_sites(1, *MNIST[:2], count)) as fed:
        dataset = fed.dataset()
        mapped = rate(iter(dataset.map(scaled).batches(256, True, epochs=10**6, drop_last=True)), 256)
        rates = {"`map`": (mapped, "local DataLoader", loader_rate(Scaled(x, y), 0))}
        for workers in (0, 2):
            baseline = "local DataLoader", loader_rate(Plain(x, y), workers)
            rates[f"`DataLoader`, {workers} workers"] = loader_rate(dataset, workers), *baseline
            batches = loader_rate(ShardedBatches(dataset, 256, True), workers, None)
            rates[f"`ShardedBatches`, {workers} workers"] = batches, *baseline
        lookups = rate((dataset[at * 7919 % count] for at in itertools.count()), 1)
        rates["`ds[i]`"] = lookups, "bare grpcio round trips", isolated(peer_bare_grpc.round_trips_a_second)
    return [Result(f"{name}, of {count:,}", "samples/s", *found) for name, found in rates.items()]


def calls(sites):
    """A call gets a fresh worker at each site, so the baseline starts as many Pythons."""

    def start_pythons():
        for process in [subprocess.Popen([sys.executable, "-c", "import numpy"]) for _ in range(sites)]:
            process.wait()

    with federation(sites) as fed:
        took = milliseconds(lambda: fed.run(lambda site: len(site.data)))
    baseline = "Pythons that import NumPy", milliseconds(start_pythons)
    return Result(f"`fed.run` at {sites} sites", "ms", took, *baseline, at_most=2000 if sites == 2 else None)


def run():
    for count in (60_000, 600_000):
        yield from isolated(datasets, count)
    for sites in (2, 20):
        yield isolated(calls, sites)
