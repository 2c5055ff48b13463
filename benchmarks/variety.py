"""Inputs beyond the usual ones, each also with ten times as many samples."""

import itertools

import numpy as np
import peer_tf_service
from harness import Result, in_turns
from shards import array_sites, unusual
from streaming import MNIST, PEER, stream_rate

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


def unequal_sites(largest):
    return {f"site{number}": array_sites(1, *MNIST[:2], largest >> number)["site0"] for number in range(10)}


def _beside_arrays(name, sites, count, batch):
    ours, theirs = in_turns((stream_rate, sites, batch), (peer_tf_service.array_rate, *MNIST[:2], count, batch))
    return Result(name, "samples/s", ours, PEER, theirs, at_least=1)


def run():
    for batch, count in itertools.product((1, 4096), (60_000, 600_000)):
        name = f"28×28 uint8, batch {batch:,}, of {count:,}"
        yield _beside_arrays(name, array_sites(1, *MNIST[:2], count), count, batch)
    for name, (kind, usual, batch) in KINDS.items():
        for count in (usual, usual * 10):
            site = {"a": {"template": "shards.Unusual", "params": {"kind": kind, "count": count}}}
            ours, theirs = in_turns((stream_rate, site, batch), (their_unusual, kind, count, batch))
            yield Result(f"{name}, of {count:,}", "samples/s", ours, PEER, theirs, at_least=1)
    for largest in (30_000, 300_000):
        name = f"10 sites of {largest >> 9} to {largest:,} samples, 28×28 uint8, batch 256"
        yield _beside_arrays(name, unequal_sites(largest), 2 * largest, 256)
