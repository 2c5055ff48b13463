"""Kvasir polyp segmentation. Put the data set's `segmented-images` folder in `data_folder`."""

from pathlib import Path

import legation


class KvasirShard(legation.ShardDescriptor):
    dataset_types = ("train", "val")

    def __init__(self, data_folder: str, rank_worldsize: str = "1,1", enforce_image_hw: str = "300,400"):
        rank, worldsize = map(int, rank_worldsize.split(","))
        height, width = map(int, enforce_image_hw.split(","))
        self.sample_shape, self.target_shape = (height, width, 3), (height, width)
        self.dataset_description = f"Kvasir polyps, shard {rank} of {worldsize}"
        root = Path(data_folder) / "segmented-images"
        self.pairs = legation.readers.image_folder(
            root / "images",
            masks=root / "masks",
            size=(height, width),
            mask_threshold=128,  # the masks are JPEG files
            shard_id=rank - 1,
            num_shards=worldsize,
        )

    def get_dataset(self, dataset_type="train"):
        """Every eighth image is for validation."""
        return Subset(self.pairs, [at for at in range(len(self.pairs)) if (at % 8 == 0) == (dataset_type == "val")])


class Subset:
    def __init__(self, dataset, indices):
        self.dataset, self.indices = dataset, indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return self.dataset[self.indices[index]]
