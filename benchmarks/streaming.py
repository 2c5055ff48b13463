"""Shuffled streams from envoys to a notebook, beside tf.data service."""

import os
import subprocess
import sys
import time

import peer_bare_grpc
import peer_tf_service
from harness import Result, isolated, megabytes, milliseconds, peaks, pid_of, rate
from shards import array_sites

import legation

PEER = "tf.data service"
MNIST = ((28, 28), "uint8", 60_000)
FLOATS = ((32,), "float32", 500_000)
CIFAR = ((32, 32, 3), "uint8", 50_000)
IMAGES = ((224, 224, 3), "uint8", 1_280)
CASES = [(MNIST, 32, 5), (MNIST, 256, 5), (FLOATS, 32, 5), (FLOATS, 256, 5), (CIFAR, 128, 2), (IMAGES, 64, 1.2)]


def label(data, batch):
    return f"{'×'.join(map(str, data[0]))} {data[1]}, batch {batch}"


def stream_rate(sites, batch):
    with legation.LocalFederation(sites) as fed:
        return rate(iter(fed.dataset().batches(batch, shuffle=True, epochs=10**6, drop_last=True)), batch)


def relayed_rate(data, batch):
    with legation.LocalFederation(array_sites(1, *data)) as fed:
        fed._connection.direct_address = lambda site: None
        return rate(iter(fed.dataset().batches(batch, shuffle=True, epochs=10**6, drop_last=True)), batch)


def first_batch():
    with legation.LocalFederation(array_sites(3, *MNIST)) as fed:
        return milliseconds(lambda: next(iter(fed.dataset().batches(256, shuffle=True))), repeats=1)


def growth(data, batch, stall):
    """The larger growth of the two sides, in a 10 GB stream or with the consumer stalled."""
    with legation.LocalFederation(array_sites(1, *data)) as fed:
        dataset, pids = fed.dataset(), (os.getpid(), pid_of(fed, "site0"))
        before = [megabytes(pid) for pid in pids]
        with peaks(*pids) as found:
            size = 0
            for x, _ in dataset.batches(batch, shuffle=True, epochs=10**6):
                size += x.nbytes
                if size > (2e8 if stall else 1e10):
                    time.sleep(3 * stall)
                    break
        return max(peak - start for peak, start in zip(found, before, strict=True))


def _case(data, batch, target):
    """The peer runs twice, in two forms. Ours runs before and after it, and each side's better run counts."""
    forms = {"one": (stream_rate, array_sites(1, *data))}
    if batch != 32:
        forms["three"] = stream_rate, array_sites(3, *data)
    if batch == 256:
        forms["plain"] = stream_rate, array_sites(1, *data, plain=True)
    if data in (MNIST, IMAGES) and batch != 32:
        forms["tunnelled"] = relayed_rate, data
    before = {name: isolated(*form, batch) for name, form in forms.items()}
    theirs, name = isolated(peer_tf_service.array_rate, *data, batch), label(data, batch)
    ours = {name: max(before[name], isolated(*form, batch)) for name, form in forms.items()}
    yield Result(name, "samples/s", ours["one"], PEER, theirs, at_least=target)
    if data is IMAGES:
        ceiling = max(isolated(peer_bare_grpc.bytes_a_second) for _ in range(2)) / (224 * 224 * 3)
        yield Result(name, "samples/s", ours["one"], "bare grpcio under TLS", ceiling)
    if "plain" in ours:
        yield Result(f"{name}, plain `__getitem__`", "samples/s", ours["plain"], PEER, theirs, at_least=2)
    if "three" in ours:
        yield Result(f"{name}, three envoys", "samples/s", ours["three"], "one envoy", ours["one"], at_least=0.7)
    if "tunnelled" in ours:
        yield Result(f"{name}, tunnelled", "samples/s", ours["tunnelled"], "direct", ours["one"], at_least=0.25)


def run():
    for case in CASES:
        yield from _case(*case)
    yield Result("`fed.dataset()` and first batch, three envoys", "ms", isolated(first_batch), at_most=100)
    for name, arguments in (
        ("import legation", ["-c", "import legation"]),
        ("legation --help", ["-m", "legation", "-h"]),
    ):
        took = milliseconds(lambda a=arguments: subprocess.run([sys.executable, *a], capture_output=True, check=True))
        yield Result(f"`{name}`", "ms", took, at_most=300)
    for data, batch in ((MNIST, 32), (IMAGES, 64)):
        for stall, name in ((False, "10 GB stream"), (True, "stalled consumer")):
            grown = isolated(growth, data, batch, stall)
            yield Result(f"Memory growth, {name}, {label(data, batch)}", "MB", grown, at_most=150)
