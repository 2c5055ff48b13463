"""Folders of images."""

import hashlib
import os
from typing import Any

from legation_envoy.readers.base import Records
from legation_envoy.readers.cache import file_crcs
from legation_envoy.readers.folders import FolderReader, LabelSettings, list_files, paired, unchanged_bytes
from legation_envoy.readers.pictures import (
    Mode,
    Picture,
    Size,
    check_picture_options,
    image_array,
    mask_array,
    open_picture,
)
from legation_envoy.readers.threads import on_all_cores
from legation_shared.data.samples import Rows, stack
from legation_shared.errors import ConfigError, SampleError
from legation_shared.order.indices import Indices

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pnm", ".pbm"),
)
_UNREADABLE = (".heic", ".heif", ".avif", ".jp2", ".dcm", ".tga")  # skipping these would lose samples


class ImageFolder(FolderReader):
    """Images in one folder for each class, which give `(image, label)`, or with `masks`, `(image, mask)`.

    A folder with neither subfolders nor masks gives images alone.

    Args:
        masks: Shaped like `path`. An image's mask has its name, with any extension.
        size: [height, width] to resize to.
        mode: "RGB", "L" (grey), "RGBA" or "I;16" (16-bit grey). Every image is converted to it.
        classes: The class names in label order.
        mask_threshold: Makes masks 0 below this value, and 1 from it on.
        labels: A table with a row for each image, in place of class folders, as in
            {"path": "labels.csv", "file": "image", "target": "diagnosis"}.
    """

    def __init__(
        self,
        path: Any,
        masks: Any = None,
        size: Any = None,
        mode: Mode = "RGB",
        classes: list[str] | None = None,
        mask_threshold: int | None = None,
        shard_id: int = 0,
        num_shards: int = 1,
        description: str = "",
        *,
        labels: LabelSettings | None = None,
    ) -> None:
        super().__init__(path, masks, labels, shard_id, num_shards, description)
        self._options = check_picture_options(size, mode), mode, mask_threshold
        self._found = {name: list_images(folder) for name, folder in self._paths.items()}
        self._refuse_shared_files({name: found.values() for name, found in self._found.items()})
        self._label({name: list(found) for name, found in self._found.items()}, classes)

    def _open(self, dataset_type: str) -> Records:
        images = self._found[dataset_type]
        targets: list[Any] = []
        if self._masks:
            targets = paired(images, list_images(self._masks[dataset_type]))
        elif self._labels:
            targets = list(self._labels[dataset_type])
        return self._described(_Images(images, targets, *self._options), dataset_type, list(images))


def list_images(folder: Any) -> dict[str, str]:
    return list_files(folder, _is_image)


def _is_image(path: str) -> bool:
    if path.lower().endswith(_UNREADABLE):
        raise ConfigError(f"{path} is in a format that is not read. Convert it to PNG, or move it away.")
    return path.lower().endswith(IMAGE_SUFFIXES)


def _unchanged_picture(path: str, crc: int) -> Picture:
    return open_picture(unchanged_bytes(path, crc), path)


class _Images(Records):
    def __init__(
        self, images: dict[str, str], targets: list[Any], size: Size, mode: Mode, threshold: int | None
    ) -> None:
        self._files, self._targets = list(images.values()), targets
        self.length = len(images)
        self._size, self._mode, self._threshold = size, mode, threshold
        sizes = [os.path.getsize(item) if isinstance(item, str) else item.tolist() for item in (*self._files, *targets)]
        self.version = hashlib.sha256(ascii((list(images), sizes)).encode()).hexdigest()
        self._crcs = file_crcs([item for item in (*self._files, *targets) if isinstance(item, str)])  # then the masks'
        self.content_checksum = hashlib.sha256(self._crcs).hexdigest()

    def read(self, indices: Indices) -> Rows:
        return stack(on_all_cores(self._sample, indices.tolist()))

    def _sample(self, index: int) -> Any:
        picture = _unchanged_picture(self._files[index], self._crcs[index])
        target = self._targets[index] if self._targets else None
        mask = _unchanged_picture(target, self._crcs[self.length + index]) if isinstance(target, str) else None
        try:
            image = image_array(picture, self._size, self._mode)
            if mask is None:
                return image if target is None else (image, target)
            if mask.image.size != picture.image.size:
                raise SampleError(
                    f"It is {picture.image.size} wide and high, but its mask {mask.image.size}. Check their rotation."
                )
            return image, mask_array(mask, self._size, self._threshold)
        except SampleError as error:
            raise SampleError(f"{self._files[index]}: {error}") from None
