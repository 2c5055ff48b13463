"""Local streams: order at scale, the cost of sharding and combining, and beside DataLoader and Grain."""

import itertools
import statistics
import time
import tracemalloc

import numpy as np
from harness import Result, isolated, milliseconds, rate
from shards import arrays
from streaming import FLOATS, MNIST, label

import legation

FOREVER = {"shuffle": True, "seed": 0, "epochs": 10**6, "drop_last": True}


def billion():
    dataset = legation.Dataset(np.broadcast_to(np.zeros(8, "float32"), (10**9, 8)))
    state = dataset.batches(256, shuffle=True, seed=1).state_dict() | {"epoch": 7, "offset": 256 * 3_000_000}

    def start(resume):
        stream = legation.Dataset(dataset).batches(256, shuffle=True, seed=1)
        if resume:
            stream.load_state_dict(state)
        return next(stream)

    times = [milliseconds(lambda resume=resume: start(resume)) for resume in (False, True)]
    tracemalloc.start()
    start(True)
    return *times, tracemalloc.get_traced_memory()[1] / 1e6


def overheads():
    """Each form's rate over a plain stream's, in alternating short runs."""
    dataset = legation.Dataset(legation.ArrayDataset(*arrays(*MNIST)))

    def stream(**options):
        return dataset.batches(256, **FOREVER | options)

    def seconds(items, count):
        start = time.perf_counter()
        for _ in itertools.islice(items, count):
            pass
        return time.perf_counter() - start

    forms = {
        "Shard 1 of 4": (stream(num_shards=4, shard_index=1), 1),
        "`zip`": (legation.zip(stream(), stream()), 2),
        "`chain`": (legation.chain(stream(), stream()), 1),
        "`greedy_join`": (legation.greedy_join(stream(), stream()), 1),
    }
    plain = stream()
    for name, (form, each) in forms.items():
        pairs = [(seconds(form, 1000 // each), seconds(plain, 1000)) for _ in range(21)]
        yield name, *(256_000 / statistics.median(times) for times in zip(*pairs, strict=True))


def ours(data, batch):
    return rate(iter(legation.Dataset(legation.ArrayDataset(*arrays(*data))).batches(batch, **FOREVER)), batch)


def dataloader(data, batch):
    import torch

    dataset = torch.utils.data.TensorDataset(*map(torch.from_numpy, arrays(*data)))
    batches = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(dataset), batch, drop_last=True)
    loader = torch.utils.data.DataLoader(dataset, None, sampler=batches)  # one read for each batch, as in Legation
    return rate(itertools.chain.from_iterable(itertools.repeat(loader)), batch, seconds=0.4)


def grain_rate(data, batch):
    import grain

    x, y = arrays(*data)
    batches = grain.MapDataset.range(len(x)).shuffle(0).repeat().batch(batch).map(lambda at: (x[at], y[at]))
    return rate(iter(batches.to_iter_dataset(grain.ReadOptions(0, 0))), batch, seconds=0.4)


def run():
    first, resumed, memory = isolated(billion)
    yield Result("First shuffled batch of 10⁹ samples", "ms", first, at_most=100)
    yield Result("Resume at sample 768,000,000 of epoch 7", "ms", resumed, at_most=100)
    yield Result("Memory for either", "MB", memory, at_most=50)
    for name, found, plain in overheads():
        yield Result(f"{name}, {label(MNIST, 256)}", "samples/s", found, "plain stream", plain, at_least=0.9)
    for data, batch in ((MNIST, 32), (FLOATS, 256)):
        found = isolated(ours, data, batch)
        for peer, measure in (("DataLoader", dataloader), ("Grain", grain_rate)):
            yield Result(f"Local {label(data, batch)}", "samples/s", found, peer, isolated(measure, data, batch), 5)
