"""Each reader through an envoy, shuffled, beside tf.data service over the same files."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import peer_tf_service
import psutil
from harness import Result, in_turns, isolated, peaks, pid_of, rate
from readers import FOREVER, RANDOM, WORKLOADS, dataloader, write, write_photos
from streaming import PEER

import legation


def served(reader, params, batch):
    """Samples a second through an envoy, and the peak private megabytes of it and its loaders."""
    site = {"template": f"legation.readers.{reader}", "params": params}
    with legation.LocalFederation({"a": site}) as fed:
        envoy = psutil.Process(pid_of(fed, "a"))
        with peaks(envoy.pid, *(child.pid for child in envoy.children()), private=True) as memory:
            return rate(iter(fed.dataset().batches(batch, True, **FOREVER)), batch), sum(memory)


def their_records(path):
    """It shuffles only within a buffer."""

    def build(tf):
        spec = {"x": tf.io.FixedLenFeature([], "string"), "y": tf.io.FixedLenFeature([], "int64")}
        records = tf.data.TFRecordDataset(str(path), buffer_size=1 << 20).repeat().shuffle(10_000).batch(256)
        return records.map(lambda found: tf.io.parse_example(found, spec), 2)

    return peer_tf_service.served_rate(build, 256)


def their_photos(folder):
    def build(tf):
        def load(file):
            image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), 3), (224, 224), antialias=True)
            return tf.cast(image, "uint8"), 0

        files = sorted(map(str, folder.glob("*/*.jpg")))
        return tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat().map(load, 2).batch(32)

    return peer_tf_service.served_rate(build, 32)


def _cases(folder, scale):
    """tf.data service gets tables and arrays in memory."""
    folder.mkdir()
    write(path := folder / "records", count := 20_000 * scale, WORKLOADS["784 bytes and a label"][-1])
    yield f"TFRecord of {count:,}", ("TFRecord", {"path": path}, 256), (their_records, path)
    np.save(path := folder / "x.npy", RANDOM.integers(256, size=(count := 60_000 * scale, 28, 28), dtype="uint8"))
    peer = peer_tf_service.array_rate, (28, 28), "uint8", count, 256
    yield f".npy of {count:,}", ("Numpy", {"path": path}, 256), peer
    table, header = RANDOM.random((count := 100_000 * scale, 20)), ",".join("abcdefghijklmnopqrsy")
    np.savetxt(path := folder / "table.csv", table, "%.5f", ",", header=header, comments="")
    peer = peer_tf_service.array_rate, (19,), "float32", count, 256
    yield f"CSV of {count:,} rows and 20 columns", ("Table", {"path": path, "target": "y"}, 256), peer
    write_photos(path := folder / "photos", count := 320 * scale)
    yield f"{count:,} JPEGs to 224×224", ("ImageFolder", {"path": path, "size": 224}, 32), (their_photos, path)


def reopening(function, path):
    getattr(legation.readers, function)(path)
    start = time.perf_counter()
    getattr(legation.readers, function)(path)[-1]
    return 1000 * (time.perf_counter() - start)


def _large_files(folder):
    block = (folder / "10/records").read_bytes()
    with open(folder / "large", "wb") as file:
        file.writelines([block] * (5 * 10**9 // len(block) + 1))
    yield "TFRecord", "tfrecord", folder / "large"
    (folder / "large").unlink()
    np.lib.format.open_memmap(folder / "large.npy", "w+", "uint8", (6_400_000, 784))[:] = 1
    yield "Numpy", "numpy", folder / "large.npy"


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["LEGATION_HOME"] = str(folder / "home")
        for scale in (1, 10):
            for case, ours, theirs in _cases(folder / str(scale), scale):
                local = [(dataloader, ours[1]["path"])] if ours[0] == "ImageFolder" else []
                (through, _), peer, *baselines = in_turns((served, *ours), theirs, *local)
                yield Result(case, "samples/s", through, PEER, peer, at_least=1)
                for baseline in baselines:
                    yield Result(case, "samples/s", through, "local DataLoader, 2 workers", baseline)
        for reader, function, path in _large_files(folder):
            through, memory = isolated(served, reader, {"path": path}, 256)
            yield Result(f"5 GB {reader}", "samples/s", through)
            yield Result(f"5 GB {reader}, private memory of the envoy and its loader", "MB", memory, at_most=300)
            yield Result(f"5 GB {reader}, opening again", "ms", isolated(reopening, function, path), at_most=1000)
