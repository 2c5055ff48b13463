"""Descriptors that the tests' envoys load."""

import os
import random
import time
from pathlib import Path

import numpy as np

import legation
from legation_shared.encoding import dtype_named

SECRET = "patient Kari Nordmann"


class Counting(legation.ShardDescriptor):
    """Sample i is a vector filled with i, and the label i."""

    dataset_types = ("train", "val")
    dataset_description = "Counting"

    def __init__(self, start=0, size=100, width=4):
        self.sample_shape, self.target_shape = (width,), ()
        self.y = np.arange(start, start + size)
        self.x = np.repeat(self.y[:, None], width, axis=1).astype("float32")

    def get_dataset(self, dataset_type="train"):
        part = slice(None) if dataset_type == "train" else slice(None, None, 10)
        return legation.ArrayDataset(self.x[part], self.y[part])


class Troubled:
    """A descriptor that is itself the dataset, and misbehaves at index `at`, which no fingerprint reads."""

    def __init__(self, trouble="raise", at=501, size=1000):
        self.trouble, self.at, self.size = trouble, at, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index == self.at:
            if self.trouble == "raise":
                raise ValueError(SECRET)
            if self.trouble == "die" or (self.trouble == "die once" and not Path("died").exists()):
                Path("died").touch()
                os._exit(7)
            if self.trouble == "hang" or (self.trouble == "hang once" and not Path("hanging").exists()):
                Path("hanging").touch()
                time.sleep(600)
        return np.full(4, index, "float32"), index


class Reshuffling:
    """Shuffles with the global generator on every call."""

    def get_dataset(self, dataset_type):
        return [(np.zeros(4, "float32"), label) for label in random.sample(range(200), 200)]


class Unsteady:
    """Has another order in every process."""

    def get_dataset(self, dataset_type):
        return [(np.zeros(4, "float32"), label) for label in np.random.default_rng().permutation(200)]


DTYPES = [*"?bBhHiIlLefdFD", "M8[s]", "bfloat16"]  # by name, as ml_dtypes would add half a second to every loader


def invented(structure, index):
    """Sample `index` of the made-up dataset number `structure`."""
    plan, noise = np.random.default_rng(structure), np.random.default_rng([structure, index])

    def node(depth):
        kind = plan.integers(9 if depth < 3 else 6)
        if kind < 3:
            shape = plan.integers(4, size=plan.integers(4))
            return noise.integers(100, size=shape).astype(dtype_named(DTYPES[plan.integers(len(DTYPES))]))[()]
        if kind < 6:
            return [index, index / 7, f"é{index}\0", bytes(index % 5), index % 2 == 0, None][plan.integers(6)]
        fields = [node(depth + 1) for _ in range(plan.integers(1, 4))]
        return tuple(fields) if kind < 8 else {f"k{at}": field for at, field in enumerate(fields)}

    return node(0)


class Invented:
    """The dataset "7:10:20" holds samples 10 to 19 of structure 7. Each site serves the range at its `position`."""

    sample_shape = target_shape = ()

    def __init__(self, position):
        self.position = position

    def get_dataset(self, dataset_type):
        structure, *cuts = map(int, dataset_type.split(":"))
        return [invented(structure, index) for index in range(*cuts[self.position : self.position + 2])]


class OpenFLStyle:
    """The kinds of dataset that OpenFL's tutorials return."""

    def __init__(self, rank_worldsize="1,1"):
        self.rank, self.worldsize = map(int, rank_worldsize.split(","))

    sample_shape = property(lambda self: ["2", "3"])
    target_shape = property(lambda self: ["0"])
    dataset_description = property(lambda self: f"shard {self.rank} of {self.worldsize}")

    def get_dataset(self, dataset_type):
        from PIL import Image

        if dataset_type == "train":
            return np.arange(10.0).reshape(5, 2)
        if dataset_type == "images":
            return [(Image.new(mode, (3, 2), 9), at) for at, mode in enumerate(["RGB", "RGB", "L"])]
        if dataset_type == "nested":
            return [(np.zeros(2), (person, person + 10)) for person in range(3)]
        if dataset_type == "masks":
            return [(np.zeros(2), np.ones(2, dtype)) for dtype in ("uint8", "float64")]
        if dataset_type == "torch":
            import torch

            return [(torch.ones(2, requires_grad=True), torch.tensor(at), "name") for at in range(3)]
        if dataset_type != "none":
            raise ValueError("Wrong dataset type")
        return None


class Audio:
    sample_shape, target_shape = (-1,), ()

    def get_dataset(self, dataset_type):
        return [(np.ones(3 + index % 4, "float32"), index) for index in range(20)]


@legation.non_deterministic
class Marked(Counting):
    pass


class Borrowing:
    """Opening "val" spoils the arrays of "train" for as long as the file "hold" exists."""

    def __init__(self):
        self.x = np.arange(10)

    def get_dataset(self, dataset_type):
        if dataset_type == "val":
            self.x *= -1
            Path("hold").touch()
            while Path("hold").exists():
                time.sleep(0.01)
            self.x *= -1
        return legation.ArrayDataset(self.x)


class Augmenting:
    """Adds noise from the global generators to each sample. From index `relabel` on, labels are one higher."""

    def __init__(self, size=100, start=0, relabel=None):
        self.size, self.start, self.relabel = size, start, size if relabel is None else relabel

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        noise = np.random.normal(size=4) + random.random()
        return noise.astype("float32"), self.start + index + (index >= self.relabel)


class Restless(Augmenting):
    """Its noise comes from a generator of its own."""

    def __getitem__(self, index):
        return np.random.default_rng().random(4, "float32"), super().__getitem__(index)[1]


class StuckOnDemand:
    """The first sample of "val" hangs once."""

    def get_dataset(self, dataset_type):
        return Troubled("hang once", at=0 if dataset_type == "val" else -1)


class Varied:
    sample_shape = target_shape = ()

    def get_dataset(self, dataset_type):
        if dataset_type == "train":
            return [(np.zeros(4), 1)]
        notes = legation.ArrayDataset(tokens=[np.zeros(3, "int32")], id=np.arange(1))
        notes.free_fields = ["tokens"]
        return {"notes": notes}[dataset_type]


class Wrapping:
    def __init__(self, path):
        self.path = path

    def get_dataset(self, dataset_type):
        return legation.readers.table(self.path)


class Mapped(Wrapping):
    def get_dataset(self, dataset_type):
        return legation.ArrayDataset(np.load(self.path, mmap_mode="r"))


class Telling:
    """Takes any name. Its secret is in its first sample, and in every exception."""

    def __init__(self, secret):
        self.secret = secret

    def get_dataset(self, dataset_type):
        if dataset_type == "raise":
            raise ValueError(self.secret)
        return type(self.secret, (), {})() if dataset_type == "broken" else self

    def __len__(self):
        return 2

    def __getitem__(self, index):
        if index:
            raise KeyError(self.secret)
        return self.secret, 0


class Stuck:
    def __init__(self):
        time.sleep(3600)


class Separable:
    """Two classes that the first feature tells apart. With `is_spoilt`, some records are as bad as can be."""

    def __init__(self, seed=0, size=600, is_spoilt=False):
        self.x = np.random.default_rng(seed).normal(size=(size, 5))
        self.is_spoilt, self.dataset_types = is_spoilt, ("train", "val")

    def get_dataset(self, dataset_type):
        return self

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x, y = self.x[index], int(self.x[index, 0] > 0)
        if self.is_spoilt and 501 <= index < 506:
            if index == 501:
                raise OSError(SECRET)
            return [(x * np.nan, y), (x * 1e300, y), (x, 99), (x[:3], y)][index - 502]
        return x, y
