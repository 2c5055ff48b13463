"""Folders of images."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.base import Reader
from legation_envoy.readers.cache import file_crcs
from legation_envoy.readers.labels import Classes, folded
from legation_envoy.readers.paths import is_stray, plain_name
from legation_envoy.readers.pictures import (
    Mode,
    Picture,
    Size,
    check_picture_options,
    image_array,
    mask_array,
    on_all_cores,
    open_picture,
)
from legation_shared.checksums import Checksum
from legation_shared.data.samples import Rows, stack
from legation_shared.data.stamps import changed
from legation_shared.errors import ConfigError, SampleError
from legation_shared.order.indices import Indices

IMAGE_SUFFIXES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".webp",
    ".ppm",
    ".pgm",
)
IMAGE_SUFFIXES += (".jpe", ".pnm", ".pbm")
_UNREADABLE = (".heic", ".heif", ".avif", ".jp2", ".dcm", ".tga")  # skipping these would lose samples


class ImageFolder(Reader):
    """Images in one folder for each class, which give `(image, label)`, or with `masks`, `(image, mask)`.

    A folder with neither subfolders nor masks gives images alone.

    Args:
        masks: Shaped like `path`. An image's mask has its name, with any extension.
        size: [height, width] to resize to.
        mode: "RGB", "L" (grey), "RGBA" or "I;16" (16-bit grey). Every image is converted to it.
        classes: The class names in label order.
        mask_threshold: Makes masks 0 below this value, and 1 from it on.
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
    ) -> None:
        super().__init__(path, None, None, shard_id, num_shards, description)
        self._options = check_picture_options(size, mode), mode, mask_threshold
        self._masks = {} if masks is None else masks if isinstance(masks, Mapping) else {"train": masks}
        if self._masks and self._masks.keys() != self._paths.keys():
            raise ConfigError(f"masks is for {list(self._masks)}, but path for {list(self._paths)}. Give both alike.")
        self._found = {name: _listing(folder) for name, folder in self._paths.items()}
        names = [name for found in self._found.values() for name in found]
        self._classes = None
        if not self._masks and (classes or any("/" in name for name in names)):
            if loose := [name for name in names if "/" not in name]:
                raise ConfigError(f"The image {loose[0]} is in no class folder. Move it into one, or out of the data.")
            if not classes and any(name.lower().startswith("train/") and name.count("/") > 1 for name in names):
                raise ConfigError(
                    "The folder holds train/, which would count as a class. Give path: {train: ..., val: ...}."
                )
            self._classes = Classes((name.partition("/")[0] for name in names), classes)
            self.vocabularies["classes"] = self._classes.vocabulary
        self.classes = self._classes and self._classes.names

    def _open(self, dataset_type: str) -> "_Images":
        images, targets = self._found[dataset_type], list[Any]()
        if self._masks:
            targets = _paired(images, _listing(self._masks[dataset_type]))
        elif self._classes:
            targets = [self._classes.number(name.partition("/")[0]) for name in images]
        return _Images(images, targets, *self._options)


def _listing(folder: Any) -> dict[str, str]:
    """The images under a folder, by relative name in order."""
    if not isinstance(folder, str | os.PathLike) or not (root := Path(folder).expanduser().absolute()).is_dir():
        raise ConfigError(f"There is no folder {folder}. Relative paths start at {Path.cwd()}; check the path.")
    return dict(sorted(_walk(str(root), "")))


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    if prefix.count("/") > 16:
        raise ConfigError(f"{folder} is nested over 16 folders deep. Check for a link that points to its own parent.")
    for entry in os.scandir(folder):
        if is_stray(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{plain_name(entry.name)}/")
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            if not entry.is_file():
                raise ConfigError(f"{entry.path} is a link that leads nowhere. Repair or remove it.")
            yield prefix + plain_name(entry.name), entry.path
        elif entry.name.lower().endswith(_UNREADABLE):
            raise ConfigError(f"{entry.path} is in a format that is not read. Convert it to PNG, or move it away.")


def _paired(images: dict[str, str], masks: dict[str, str]) -> list[str]:
    stems: list[dict[str, str]] = [{}, {}]
    for files, by_stem in zip((images, masks), stems, strict=True):
        for name, path in files.items():
            if (other := by_stem.setdefault(folded(name.rpartition(".")[0]), path)) != path:
                raise ConfigError(f"{path} and {other} have the same name, so masks cannot be paired. Rename one.")
    for stem in sorted(stems[0].keys() ^ stems[1].keys()):
        problem = f"{stems[0][stem]} has no mask" if stem in stems[0] else f"{stems[1][stem]} has no image"
        raise ConfigError(f"{problem} of the same name. Add it, or move this file away.")
    return [stems[1][stem] for stem in stems[0]]


def _unchanged_picture(path: str, crc: int) -> Picture:
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
    except FileNotFoundError:
        raise changed(path) from None
    if Checksum.of([data]).crc != crc:
        raise changed(path)
    return open_picture(data, path)


class _Images:
    names, free = None, ()

    def __init__(
        self, images: dict[str, str], targets: list[Any], size: Size, mode: Mode, threshold: int | None
    ) -> None:
        self._files, self._targets, self.length = list(images.values()), targets, len(images)
        self._size, self._mode, self._threshold = size, mode, threshold
        sizes = [os.path.getsize(item) if isinstance(item, str) else item for item in (*self._files, *targets)]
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
                return image if target is None else (image, np.int64(target))
            if mask.image.size != picture.image.size:
                raise SampleError(
                    f"It is {picture.image.size} wide and high, but its mask {mask.image.size}. Check their rotation."
                )
            return image, mask_array(mask, self._size, self._threshold)
        except SampleError as error:
            raise SampleError(f"{self._files[index]}: {error}") from None
