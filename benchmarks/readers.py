"""The readers, beside tf.data, DALI and PyTorch's DataLoader. Every side may use both cores."""

import importlib.util
import io
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Result, in_turns, rate
from PIL import Image

from legation import readers

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from records import example, framed

RANDOM = np.random.default_rng(0)
FOREVER = {"epochs": 10**6, "drop_last": True}


def photo(width, height):
    coarse = Image.fromarray(RANDOM.integers(256, size=(height // 4, width // 4, 3), dtype="uint8"))
    coarse.resize((width, height)).save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def write_photos(folder, count):
    for number in range(count):
        (folder / str(number % 4)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number % 4}/{number}.jpg").write_bytes(photo(480, 360))


def integers(below, count):
    return "int64", RANDOM.integers(below, size=count).tolist()


# For each: the records, the batch size, the target against tf.data, and the features as (dtype, size or None).
WORKLOADS = {
    "784 bytes and a label": (200_000, 256, 2, lambda: {"x": ("string", [RANDOM.bytes(784)]), "y": integers(10, 1)}),
    "ragged lists": (
        100_000,
        256,
        1,
        lambda: {"ragged": integers(30_000, RANDOM.integers(5, 120)), "y": integers(10, 1)},
    ),
}


def write(path, count, make):
    with open(path, "wb") as file:
        sizes = [file.write(framed(example(make()))) for _ in range(count)]
    np.savetxt(f"{path}.idx", np.c_[np.cumsum(sizes) - sizes, sizes], "%d")
    return {key: (dtype, None if key == "ragged" else [len(v)] * (len(v) > 1)) for key, (dtype, v) in make().items()}


def ours(path, batch):
    return rate(iter(readers.tfrecord(path).batches(batch, **FOREVER)), batch)


def tf_data(path, batch, features):
    """The best of several settings."""
    import tensorflow as tf

    spec = {
        k: tf.io.RaggedFeature(t) if shape is None else tf.io.FixedLenFeature(shape, t)
        for k, (t, shape) in features.items()
    }
    rates = []
    for calls, autotune in ((None, False), (2, False), (tf.data.AUTOTUNE, True)):
        options = tf.data.Options()
        options.autotune.enabled = autotune
        records = tf.data.TFRecordDataset(path, buffer_size=1 << 20).repeat().batch(batch)
        batches = records.map(lambda found: tf.io.parse_example(found, spec), calls).prefetch(4).with_options(options)
        rates.append(rate(iter(batches), batch, seconds=0.4))
    return max(rates)


def dali(path, batch, features):
    from nvidia.dali import fn, pipeline_def, tfrecord

    defaults = {"string": "", "int64": 0, "float32": 0.0}
    spec = {k: tfrecord.FixedLenFeature(shape, getattr(tfrecord, t), defaults[t]) for k, (t, shape) in features.items()}
    graph = pipeline_def(
        lambda: tuple(fn.readers.tfrecord(path=path, index_path=f"{path}.idx", features=spec).values())
    )
    return rate(iter(graph(batch_size=batch, num_threads=2, device_id=None).run, None), batch, seconds=0.4)


class Photos:
    """What torchvision's ImageFolder with Resize does."""

    def __init__(self, folder):
        self.files = sorted(folder.glob("*/*.jpg"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return np.array(Image.open(self.files[index]).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)), 0


def dataloader(folder):
    from torch.utils.data import DataLoader

    loader = DataLoader(Photos(folder), 32, shuffle=True, num_workers=2, persistent_workers=True, drop_last=True)
    return rate(itertools.chain.from_iterable(itertools.repeat(loader)), 32)


def images(folder):
    return rate(iter(readers.image_folder(folder, size=224).batches(32, True, **FOREVER)), 32)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["LEGATION_HOME"] = str(folder / "home")
        for case, (count, batch, target, make) in WORKLOADS.items():
            features = write(path := str(folder / case), count, make)
            peers = {"tf.data": tf_data}
            if target == 2 and importlib.util.find_spec("nvidia.dali"):
                peers["DALI"] = dali
            calls = [(peer, path, batch, features) for peer in peers.values()]
            plain, *theirs = in_turns((ours, path, batch), *calls)
            for peer in zip(peers, theirs, strict=True):
                yield Result(f"TFRecord, {case}", "records/s", plain, *peer, target)
        write_photos(folder / "photos", 640)
        decoded, peer = in_turns((images, folder / "photos"), (dataloader, folder / "photos"))
        yield Result("JPEG folder to 224×224", "images/s", decoded, "DataLoader, 2 workers", peer, 1)
