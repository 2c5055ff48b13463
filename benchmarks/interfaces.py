"""The other ways in: `map`, DataLoader, `ds[i]`, `fed.run` and the commands, each also at ten times the size."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peer_bare_grpc
from experiments import federation
from harness import Result, isolated, milliseconds, rate
from shards import Plain, array_sites, arrays
from streaming import MNIST

import legation

COMMANDS = (
    "shards",
    "experiments list",
    "doctor",
    "audit",
    "invite user a -o DIR",
    "envoy review",
    "envoy init DIR",
)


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
    return Result(f"`fed.run` at {sites} sites", "ms", took, "Pythons that import NumPy", milliseconds(start_pythons))


def commands(sites, lines):
    with federation(sites) as fed, tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "LEGATION_HOME": str(fed.home), "FLWR_HOME": folder}
        numbers = itertools.count()

        def call(line):
            program, *words = line.replace("DIR", f"{folder}/{next(numbers)}").split()
            command = [Path(sys.executable).with_name(program), *words]
            subprocess.run(command, env=environment, capture_output=True, check=True)

        peer = "Flower's `flwr --help`", milliseconds(lambda: call("flwr --help"))
        for line in lines:
            name, took = f"`legation {line}`", milliseconds(lambda line=line: call(f"legation {line}"))
            if line == "demo":
                yield Result(name, "ms", took, at_most=15_000)
            else:
                yield Result(name + f", {sites} sites" * (sites > 1), "ms", took, *peer, at_least=1)


def run():
    for count in (60_000, 600_000):
        yield from isolated(datasets, count)
    for sites in (2, 20):
        yield isolated(calls, sites)
    yield from commands(1, (*COMMANDS, "demo"))
    yield from commands(10, ("shards", "doctor"))
    took = milliseconds(lambda: federation(1).close(), 3)
    yield Result("`director start` and `envoy start`, until online, then stopping", "ms", took)
