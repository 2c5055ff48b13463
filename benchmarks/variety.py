"""Inputs and interfaces beyond the usual ones, each also with ten times as many samples."""

import itertools
import os
import subprocess
import sys
import tempfile

import numpy as np
import peer_tf_service
from harness import Result, isolated, milliseconds, rate
from shards import Plain, array_sites, arrays, unusual
from streaming import MNIST, PEER, stream_rate

import legation

KINDS = {
    "Dicts of 50 fields, batch 256": ("fields", 50_000, 256),
    "Strings, batch 256": ("strings", 50_000, 256),
    "Ragged audio, batch 32": ("audio", 1_000, 32),
    "50 MB samples, batch 1": ("huge", 2, 1),
}


def their_unusual(kind, count, batch):
    data = unusual(kind, count)

    def build(tf):
        if kind == "audio":
            waves = [wave for wave, _ in data]
            whole = tf.RaggedTensor.from_row_lengths(np.concatenate(waves), list(map(len, waves)))
        elif kind == "strings":
            whole = tuple(map(tf.constant, zip(*data, strict=True)))
        else:
            whole = tf.nest.map_structure(tf.constant, data.get_batch(np.arange(count)))
        indices = tf.data.Dataset.range(count).shuffle(count).repeat().batch(batch)
        batches = indices.map(lambda at: tf.nest.map_structure(lambda column: tf.gather(column, at), whole))
        return batches.map(lambda rows: (rows.values, rows.row_splits)) if kind == "audio" else batches

    return peer_tf_service.served_rate(build, batch)


def scaled(sample):
    return sample[0] / np.float32(255), sample[1]


class Scaled(Plain):
    def __getitem__(self, index):
        return scaled(super().__getitem__(index))


def loader_rate(dataset, workers, batch=256):
    from torch.utils.data import DataLoader

    options = {"batch_size": batch, "shuffle": True, "drop_last": True} if batch else {"batch_size": None}
    loader = DataLoader(dataset, num_workers=workers, persistent_workers=bool(workers), **options)
    return rate(itertools.chain.from_iterable(itertools.repeat(loader)), 256, seconds=0.4)


def interfaces():
    """The baseline is PyTorch's DataLoader over the same data in this process, with no network."""
    from legation.pytorch import ShardedBatches

    x, y = arrays(*MNIST)
    with legation.LocalFederation(array_sites(1, *MNIST)) as fed:
        dataset, found = fed.dataset(), []
        mapped = rate(iter(dataset.map(scaled).batches(256, True, epochs=10**6, drop_last=True)), 256, seconds=0.4)
        found.append(Result("`map`", "samples/s", mapped, "local DataLoader", loader_rate(Scaled(x, y), 0)))
        for workers in (0, 2):
            baseline = "local DataLoader", loader_rate(Plain(x, y), workers)
            found.append(
                Result(f"`DataLoader`, {workers} workers", "samples/s", loader_rate(dataset, workers), *baseline)
            )
            batches = loader_rate(ShardedBatches(dataset, 256, True), workers, None)
            found.append(Result(f"`ShardedBatches`, {workers} workers", "samples/s", batches, *baseline))
        lookups = rate((dataset[at * 7919 % len(dataset)] for at in itertools.count()), 1, seconds=0.4)
        return [*found, Result("`ds[i]`, one round trip each", "samples/s", lookups)]


def unequal_sites():
    return {f"site{number}": array_sites(1, *MNIST[:2], 30_000 >> number)["site0"] for number in range(10)}


def commands():
    with legation.LocalFederation(array_sites(1, *MNIST)) as fed, tempfile.TemporaryDirectory() as folder:
        environment, numbers = {**os.environ, "LEGATION_HOME": str(fed.home)}, itertools.count()

        def call(line):
            words = line.replace("DIR", f"{folder}/{next(numbers)}").split()
            subprocess.run([sys.executable, "-m", "legation", *words], env=environment, capture_output=True, check=True)

        lines = (
            "shards",
            "experiments list",
            "doctor",
            "audit",
            "invite user a -o DIR",
            "envoy review -n site0",
            "envoy init DIR",
        )
        found = [Result(f"`legation {line}`", "ms", milliseconds(lambda line=line: call(line), 3)) for line in lines]
        return [*found, Result("`legation demo`", "ms", milliseconds(lambda: call("demo"), 1), at_most=15_000)]


def run():
    for batch, count in ((1, 60_000), (4096, 60_000), (256, 600_000)):
        data = *MNIST[:2], count
        rates = (
            isolated(stream_rate, array_sites(1, *data), batch),
            PEER,
            isolated(peer_tf_service.array_rate, *data, batch),
        )
        yield Result(f"28×28 uint8, batch {batch:,}, of {count:,}", "samples/s", *rates, at_least=1)
    for name, (kind, usual, batch) in KINDS.items():
        for count in (usual, usual * 10):
            site = {"a": {"template": "shards.Unusual", "params": {"kind": kind, "count": count}}}
            rates = isolated(stream_rate, site, batch), PEER, isolated(their_unusual, kind, count, batch)
            yield Result(f"{name}, of {count:,}", "samples/s", *rates, at_least=1)
    rates = isolated(stream_rate, unequal_sites(), 256), PEER, isolated(peer_tf_service.array_rate, *MNIST, 256)
    yield Result("10 sites of 58 to 30,000 samples, 28×28 uint8, batch 256", "samples/s", *rates, at_least=1)
    yield from isolated(interfaces)
    yield from commands()
