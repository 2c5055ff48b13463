"""Market-1501 person re-identification. `data_folder` holds the data set's three image folders."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

import legation

FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}


class MarketShard(legation.ShardDescriptor):
    """Sites divide the people, so that a query's matches are in its own site's gallery."""

    sample_shape, target_shape = (128, 64, 3), (2,)
    dataset_types = tuple(FOLDERS)

    def __init__(self, data_folder: str, rank_worldsize: str = "1,1"):
        self.root = Path(data_folder).absolute()
        self.rank, self.worldsize = map(int, rank_worldsize.split(","))
        self.dataset_description = f"Market-1501, shard {self.rank} of {self.worldsize}"

    def get_dataset(self, dataset_type="train"):
        sightings = []
        for path in sorted((self.root / FOLDERS[dataset_type]).iterdir()):
            # Junk images, of person -1, do not match.
            match = re.fullmatch(r"(\d+)_c(\d+)s.*\.jpg", path.name)
            if match and int(match[1]) % self.worldsize == self.rank - 1:
                sightings.append((path, (int(match[1]), int(match[2]))))
        return Sightings(sightings)


class Sightings:
    """Samples are (image, (person_id, camera_id))."""

    def __init__(self, sightings):
        self.sightings = sightings

    def __len__(self):
        return len(self.sightings)

    def __getitem__(self, index):
        path, target = self.sightings[index]
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB")), target
