"""The pixel formats that Pillow is known to read faithfully. Any other is refused by name."""

from typing import Any, NamedTuple

_PLAIN_MODES = ("1", "L", "P", "LA", "RGB", "RGBA")
_DEEP_PNG = ("RGB;16B", "RGBA;16B", "LA;16B")
_PLAIN_BMP = ("1", "L", "P", "P;1", "P;4", "BGR", "BGRX", "XBGR", "BGXR", "ABGR", "RGBA", "BGRA", "BGAR")
_LOSSLESS_TIFF = (
    *("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "tiff_deflate", "lzma", "zstd"),
    *("tiff_ccitt", "group3", "group4"),
)
_BITS, _PHOTOMETRIC, _PLANES, _SAMPLE_FORMAT = 258, 262, 284, 339  # TIFF tags
_COLOURS = {0: "WhiteIsZero", 1: "grey", 2: "RGB", 3: "palette", 5: "CMYK", 6: "YCbCr"}
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3  # TIFF's sample formats
_NUMBERS = {_UNSIGNED: "", _SIGNED: " signed", _FLOAT: " float"}


class PixelFormat(NamedTuple):
    name: str
    shows: bool
    """The decoded pixels are the picture."""
    exact: bool
    """The decoded values are the stored ones, as labels need."""
    narrowed: bool = False
    """It stores more than 8 bits, but only 8 are decoded."""


def pixel_format(image: Any, data: bytes) -> PixelFormat:
    """The pixel format of an image that has been opened from `data`, and is not loaded yet."""
    if image.format == "TIFF":
        return _tiff(image)
    if image.format in ("JPEG", "MPO"):
        return PixelFormat("JPEG", shows=image.mode in ("L", "RGB", "CMYK"), exact=False)
    if image.format == "WEBP":
        lossless = _is_lossless_webp(data)
        return PixelFormat("lossless WebP" if lossless else "lossy WebP", shows=True, exact=lossless)
    if image.format == "GIF":
        return PixelFormat("GIF", shows=True, exact=True)
    decoder, _, _, arguments = image.tile[0]
    layout = arguments if isinstance(arguments, str) else arguments[0]
    if image.format == "PNG":
        return _png(layout)
    if image.format == "BMP":
        plain = layout in _PLAIN_BMP
        return PixelFormat(f"{layout} BMP", shows=plain or layout in ("BGR;15", "BGR;16"), exact=plain)
    return _netpbm(image, arguments[-1] if decoder.startswith("ppm") and image.mode != "1" else None)


def _png(layout: str) -> PixelFormat:
    if layout in _DEEP_PNG:
        return PixelFormat(f"16-bit {layout.partition(';')[0]} PNG", shows=True, exact=False, narrowed=True)
    if layout in ("L;2", "L;4"):
        return PixelFormat(f"{layout[-1]}-bit grey PNG", shows=True, exact=False)
    known = layout in (*_PLAIN_MODES, "P;1", "P;2", "P;4", "I;16B")
    return PixelFormat(f"{layout} PNG", shows=known, exact=known)


def _netpbm(image: Any, highest: int | None) -> PixelFormat:
    """`highest` is the file's own top value, where Pillow rescales from that."""
    known = image.mode in ("1", "L", "I", "RGB")
    if highest in (None, 65535 if image.mode == "I" else 255):
        return PixelFormat(f"{image.mode} PPM", shows=known, exact=known)
    narrowed = image.mode != "I" and (highest or 0) > 255
    return PixelFormat(f"PGM or PPM whose values up to {highest} are rescaled", known, exact=False, narrowed=narrowed)


def _tiff(image: Any) -> PixelFormat:
    bits, numbers = (max(_as_tuple(image.tag_v2.get(tag, 1))) for tag in (_BITS, _SAMPLE_FORMAT))
    colours = _COLOURS.get(image.tag_v2.get(_PHOTOMETRIC, 0), "unknown")
    compression = image.info.get("compression", "raw")
    lossless = compression in _LOSSLESS_TIFF
    name = f"{bits}-bit{_NUMBERS.get(numbers, ' unknown')} {colours} TIFF"
    if not lossless:
        name += f" with {compression.removeprefix('tiff_').upper()} compression"
    if numbers != _UNSIGNED:
        labels = colours == "grey" and (bits, numbers) in ((16, _SIGNED), (32, _SIGNED), (32, _FLOAT))
        if labels and compression != "raw" and image.tag_v2.prefix == b"MM":  # Pillow swaps their bytes twice
            return PixelFormat(f"compressed big-endian {name}", shows=False, exact=False)
        return PixelFormat(name, shows=False, exact=labels and lossless)
    if bits > 8 and colours == "RGB" and image.tag_v2.get(_PLANES) == 2:
        return PixelFormat(f"planar {name}", shows=False, exact=False)
    shown_bits = {
        "WhiteIsZero": (1, 2, 4, 8),
        "grey": (1, 2, 4, 8, 16),
        "palette": (1, 2, 4, 8),
        "RGB": (8, 16),
        "CMYK": (8,),
        "YCbCr": (8,) if "jpeg" in compression else (),
    }
    exact_bits = {"grey": (1, 8, 16), "palette": (1, 2, 4, 8), "RGB": (8,)}
    shows = bits in shown_bits.get(colours, ())
    exact = lossless and bits in exact_bits.get(colours, ())
    return PixelFormat(name, shows, exact, narrowed=colours == "RGB" and bits > 8)


def _as_tuple(value: Any) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_lossless_webp(data: bytes) -> bool:
    at = 12  # after the RIFF header, each chunk has a name and a size
    while data[at : at + 4] not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        at += 8 + size + size % 2
    return data[at : at + 4] == b"VP8L"
