"""Generated measurements of one illness, which each site's scanner shifts and scales in its own way."""

import numpy as np

from legation import ArrayDataset, ShardDescriptor


class Scanner(ShardDescriptor):
    dataset_types = ("train", "val")

    def __init__(self, seed: int, gain: float, offset: float, prevalence: float):
        self._seed, self._gain, self._offset, self._prevalence = seed, gain, offset, prevalence

    def get_dataset(self, dataset_type="train"):
        random = np.random.default_rng([self._seed, dataset_type == "train"])
        ill = random.random(600) < self._prevalence
        measured = (random.normal(size=(600, 8)) + ill[:, None] * 0.8) * self._gain + self._offset
        return ArrayDataset(measured.astype("float32"), ill.astype("float32"))
