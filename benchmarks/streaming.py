"""Shuffled streams from an envoy to a notebook, beside tf.data service."""

import os
import subprocess
import sys

import peer_bare_grpc
import peer_tf_service
from harness import Result, in_turns, isolated, megabytes, milliseconds, peaks, pid_of, rate
from shards import array_sites

import legation

PEER = "tf.data service"
MNIST = ((28, 28), "uint8", 60_000)
FLOATS = ((32,), "float32", 500_000)
CIFAR = ((32, 32, 3), "uint8", 50_000)
IMAGES = ((224, 224, 3), "uint8", 1_280)


def label(data, batch):
    return f"{'×'.join(map(str, data[0]))} {data[1]}, batch {batch}"


def stream_rate(sites, batch, tunnelled=False):
    with legation.LocalFederation(sites) as fed:
        if tunnelled:
            fed._connection.direct_address = lambda site: None
        return rate(iter(fed.dataset().batches(batch, shuffle=True, epochs=10**6, drop_last=True)), batch)


def growth(data, batch):
    """The larger growth in megabytes of the two sides, over a stream of 5 GB."""
    with legation.LocalFederation(array_sites(1, *data)) as fed:
        dataset, pids = fed.dataset(), (os.getpid(), pid_of(fed, "site0"))
        before = [megabytes(pid) for pid in pids]
        with peaks(*pids) as found:
            size = 0
            for x, _ in dataset.batches(batch, shuffle=True, epochs=10**6):
                size += x.nbytes
                if size > 5e9:
                    break
        return max(peak - start for peak, start in zip(found, before, strict=True))


def _small_samples(data, batch, target):
    ours, usual, tuned = in_turns(
        (stream_rate, array_sites(1, *data), batch),
        (peer_tf_service.array_rate, data, batch),
        (peer_tf_service.block_rate, data, batch),
    )
    yield Result(label(data, batch), "samples/s", ours, PEER, usual, target, tuned=tuned)
    if data is MNIST:
        plain = isolated(stream_rate, array_sites(1, *data, plain=True), batch)
        case = f"{label(data, batch)}, from a plain `__getitem__`"
        yield Result(case, "samples/s", plain, PEER, usual, 2, tuned=tuned)


def _large_samples():
    sites, name = array_sites(1, *IMAGES), label(IMAGES, 64)
    ours, theirs, tunnelled, ceiling = in_turns(
        (stream_rate, sites, 64),
        (peer_tf_service.array_rate, IMAGES, 64),
        (stream_rate, sites, 64, True),
        (peer_bare_grpc.bytes_a_second,),
    )
    yield Result(name, "samples/s", ours, PEER, theirs, 1)
    yield Result(name, "samples/s", ours, "bare grpcio under TLS", ceiling / (224 * 224 * 3))
    yield Result(f"{name}, tunnelled", "samples/s", tunnelled, "direct", ours, 0.25)
    sites = {"a": {"template": "shards.Audio", "params": {"count": 1000}}}
    ours, theirs = in_turns((stream_rate, sites, 32), (peer_tf_service.audio_rate, 1000, 32))
    yield Result("Ragged audio, batch 32", "samples/s", ours, PEER, theirs, 1)


def run():
    for case in ((FLOATS, 32, 5), (MNIST, 32, 5), (CIFAR, 128, 1.5)):
        yield from _small_samples(*case)
    yield from _large_samples()
    yield Result(f"Memory growth over 5 GB, {label(IMAGES, 64)}", "MB", isolated(growth, IMAGES, 64), at_most=150)
    importing = milliseconds(lambda: subprocess.run([sys.executable, "-c", "import legation"], check=True))
    yield Result("Starting Python and `import legation`", "ms", importing, at_most=100)
