"""Decodes images and masks with Pillow."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import IO, Any, Literal, TypeVar

import numpy as np

from legation_shared.data.shapes import parse_shape
from legation_shared.errors import ConfigError, SampleError
from legation_shared.extras import needing

T = TypeVar("T")
Mode = Literal["RGB", "L", "RGBA", "I;16"]
Size = tuple[int, int] | None  # height, width


def check_picture_options(size: Any, mode: str) -> Size:
    with needing("images"):
        import PIL  # noqa: F401
    if mode not in ("RGB", "L", "RGBA", "I;16"):
        raise ConfigError(f'mode is {mode!r}; expected "RGB", "L" for grey, "RGBA", or "I;16" for 16-bit grey.')
    if size is None:
        return None
    sides = parse_shape(size)
    if len(sides) not in (1, 2) or not all(isinstance(side, int) and 0 < side <= 1 << 15 for side in sides):
        raise ConfigError(f"size is {size!r}; expected [height, width].")
    return int(sides[0]), int(sides[-1])


def open_picture(file: str | IO[bytes]) -> Any:
    """Decoded, and turned the way that its EXIF data says."""
    from PIL import Image, ImageOps

    try:
        # Given a name, Pillow maps an uncompressed TIFF, and scrambles one that is turned.
        with open(file, "rb") if isinstance(file, str) else file as opened:
            picture = Image.open(opened, formats=("JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP", "PPM"))
            picture.info["stretched"] = any(
                str(tile[0]).startswith("ppm") and (tile[3] or "L")[-1] not in (255, "L") for tile in picture.tile
            )
            if picture.format == "TIFF" and getattr(picture, "is_animated", False):
                raise ValueError("it has several pages; save each as a file of its own")
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)
            return picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SampleError(f"{file if isinstance(file, str) else 'It'} cannot be read as an image: {error}") from None


def image_array(picture: Any, size: Size, mode: Mode) -> Any:
    from PIL import Image

    deep = picture.mode.startswith(("I", "F"))
    if deep or mode == "I;16":  # Pillow would clip these, not scale them
        values = np.asarray(picture) if deep else np.asarray(picture.convert("L"), np.uint16) * 257
        if picture.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise SampleError("An image holds floats or signed values; expected 8 or 16 bits. Save it as .npy.")
        picture = Image.fromarray(values.astype(np.float32) if mode == "I;16" else (values >> 8).astype(np.uint8))
    if mode not in (picture.mode, "I;16"):
        picture = (picture.convert("RGBA") if picture.mode == "P" else picture).convert(mode)
    if size and picture.size != size[::-1]:
        picture = picture.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.rint(picture).astype(np.uint16) if mode == "I;16" else np.asarray(picture)


def mask_array(picture: Any, size: Size, threshold: int | None) -> Any:
    """Labels are never blended: resizing takes the nearest pixel, and a palette gives its indices."""
    from PIL import Image

    if threshold is None and picture.format in ("JPEG", "MPO"):
        raise SampleError("The mask is a JPEG, whose noise would count as labels. Set mask_threshold: 128, or use PNG.")
    if picture.mode in ("LA", "RGBA") and len(set(picture.getchannel("A").getextrema())) > 1:
        raise SampleError("The mask is partly transparent, so its labels are unclear. Save it grey or with a palette.")
    if picture.info.get("stretched") and picture.mode != "1":
        raise SampleError("The mask is a PGM file whose values would be rescaled. Save it as PNG.")
    if size:
        picture = picture.resize(size[::-1], Image.Resampling.NEAREST)
    if threshold is not None:
        return (np.asarray(picture if picture.mode.startswith("I") else picture.convert("L")) >= threshold).astype(
            np.uint8
        )
    labels = np.asarray(picture)
    if labels.ndim == 3:
        if picture.mode != "LA" and (labels[..., 1:3] != labels[..., :1]).any():
            raise SampleError(
                "The mask is in colour; expected one label for each pixel. Save it grey or with a palette."
            )
        labels = labels[..., 0]
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def on_all_cores(decode: Callable[[T], Any], items: Sequence[T]) -> list[Any]:
    """Pillow decodes and resizes without holding the GIL."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, 8)
    if threads < 2 or len(items) < 4:
        return list(map(decode, items))
    step = -(-len(items) // (8 * threads))  # short runs, so that no thread waits long for the last
    runs = (items[at : at + step] for at in range(0, len(items), step))
    decoded = _pool(os.getpid(), threads).map(lambda run: list(map(decode, run)), runs)
    return [result for run in decoded for result in run]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, as a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, "legation-decoder")
