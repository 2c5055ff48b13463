"""The demo's descriptor. DIGITS.md gives the data's source and licence."""

from pathlib import Path

import numpy as np

from legation import ArrayDataset, ShardDescriptor


class Digits(ShardDescriptor):
    """One of `sites` disjoint parts of the digits. Each site trains on a few of the ten."""

    sample_shape = (8, 8)
    target_shape = ()
    dataset_types = ("train", "val")

    def __init__(self, site: int = 0, sites: int = 1) -> None:
        with np.load(Path(__file__).with_name("digits.npz")) as data:
            self._images, self._labels = data["images"], data["labels"].astype(np.int64)
        number = np.arange(len(self._labels))
        held_out = number % 5 == 0
        self._masks = {
            "train": ~held_out & (self._labels % sites == site),
            "val": held_out & (number // 5 % sites == site),
        }
        self.dataset_description = f"Handwritten {', '.join(map(str, range(site, 10, sites)))}"

    def get_dataset(self, dataset_type: str = "train") -> ArrayDataset:
        mask = self._masks[dataset_type]
        return ArrayDataset(self._images[mask], self._labels[mask])
