"""The data that the benchmarks serve."""

from functools import cache

import numpy as np

from legation import ArrayDataset


def arrays(shape, dtype, count):
    random = np.random.default_rng(0)
    return random.integers(256, size=(count, *shape), dtype="uint8").astype(dtype), random.integers(10, size=count)


class Plain:
    """A dataset without get_batch."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


class Arrays:
    dataset_types = ("train",)

    def __init__(self, shape, dtype, count, plain=False):
        self.dataset = (Plain if plain else ArrayDataset)(*arrays(shape, dtype, count))

    def get_dataset(self, dataset_type):
        return self.dataset


def array_sites(sites, shape, dtype, count, plain=False):
    params = {"shape": shape, "dtype": dtype, "count": count // sites, "plain": plain}
    return {f"site{number}": {"template": "shards.Arrays", "params": params} for number in range(sites)}


def model(size, tensors=20):
    """`size` bytes of float32."""
    random = np.random.default_rng(0)
    return {f"t{at}": random.random(size // 4 // tensors, "float32") for at in range(tensors)}


@cache
def _noise(size, seed):
    return np.random.default_rng(list(str(seed).encode())).standard_normal(size, "float32") / 1000


def moved(array, seed):
    """Stands for training, in place and at almost no cost. Weights that stayed the same would not travel."""
    array += _noise(array.size, seed)
    return array


def audio(count):
    random = np.random.default_rng(0)
    return [(random.random(size, "float32"), size) for size in random.integers(8000, 24_000, count).tolist()]


class Audio:
    free_fields = ("0",)

    def __init__(self, count):
        self.dataset = audio(count)

    def get_dataset(self, dataset_type):
        return self.dataset
