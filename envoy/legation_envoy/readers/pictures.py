"""Decodes images and masks with Pillow."""

import io
from typing import Any, Literal, NamedTuple

import numpy as np

from legation_envoy.readers.pixel_formats import PixelFormat, pixel_format
from legation_shared.data.shapes import parse_shape
from legation_shared.errors import ConfigError, SampleError
from legation_shared.extras import needing

Mode = Literal["RGB", "L", "RGBA", "I;16"]
Size = tuple[int, int] | None  # height, width
_JPEG_NOISE = 32  # between the colours of a pixel that was grey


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


class Picture(NamedTuple):
    image: Any
    pixels: PixelFormat


def open_picture(data: bytes, name: str) -> Picture:
    """Decodes an image, and turns it the way that its EXIF data says."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP", "PPM"))
        if image.format != "MPO" and getattr(image, "is_animated", False):  # a camera's MPO adds only previews
            raise ValueError("it has several pages or frames; save each as a file of its own")
        pixels = pixel_format(image, data)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return Picture(image, pixels)
    except UnidentifiedImageError:
        raise SampleError(
            f"{name} cannot be read as an image: its format, or its kind of pixels, is unknown."
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SampleError(f"{name} cannot be read as an image: {error}") from None


def image_array(picture: Picture, size: Size, mode: Mode) -> Any:
    from PIL import Image

    image, pixels = picture
    if not pixels.shows:
        raise SampleError(f"It is a {pixels.name}, which is not read. Save it as 8-bit or 16-bit grey PNG, or as .npy.")
    if pixels.narrowed and mode == "I;16":
        raise SampleError(f"It is a {pixels.name}, of which only 8 bits can be read. Save it as 16-bit grey PNG.")
    deep = image.mode.startswith("I")
    if deep or mode == "I;16":  # Pillow would clip these, not scale them
        values = np.asarray(image) if deep else np.asarray(image.convert("L"), np.uint16) * 257
        image = Image.fromarray(values.astype(np.float32) if mode == "I;16" else (values >> 8).astype(np.uint8))
    if mode not in (image.mode, "I;16"):
        image = (image.convert("RGBA") if image.mode == "P" else image).convert(mode)
    if size and image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.rint(image).astype(np.uint16) if mode == "I;16" else np.asarray(image)


def mask_array(picture: Picture, size: Size, threshold: int | None) -> Any:
    """A mask's labels. They are never blended: resizing takes the nearest pixel, and a palette gives its indices."""
    from PIL import Image

    image, pixels = picture
    if not (pixels.exact or (threshold is not None and pixels.shows and not pixels.narrowed)):
        raise SampleError(
            f"The mask is a {pixels.name}, whose labels cannot be read exactly. Save it as an 8-bit grey or palette "
            "PNG. For a black and white JPEG, set mask_threshold: 128."
        )
    if image.mode in ("LA", "RGBA") and len(set(image.getchannel("A").getextrema())) > 1:
        raise SampleError("The mask is partly transparent, so its labels are unclear. Save it grey or with a palette.")
    if size:
        image = image.resize(size[::-1], Image.Resampling.NEAREST)
    if threshold is not None:
        return (_brightness(image) >= threshold).astype(np.uint8)
    labels = np.asarray(image)
    if labels.ndim == 3:
        if image.mode != "LA" and (labels[..., 1:3] != labels[..., :1]).any():
            raise SampleError(
                "The mask is in colour; expected one label for each pixel. Save it grey or with a palette."
            )
        labels = labels[..., 0]
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def _brightness(mask: Any) -> Any:
    """The values of a mask that a threshold applies to."""
    if mask.mode.startswith(("I", "F")):
        return np.asarray(mask)
    if mask.mode not in ("1", "L", "LA"):
        red, green, blue = (np.asarray(band, np.int16) for band in mask.convert("RGBA").split()[:3])
        if max(abs(red - green).max(), abs(green - blue).max()) > _JPEG_NOISE:
            raise SampleError(
                "The mask is in colour, so mask_threshold has no grey values to go by. Leave that out for a palette "
                "mask, whose indices are its labels, or save the mask grey."
            )
    return np.asarray(mask.convert("L"))
