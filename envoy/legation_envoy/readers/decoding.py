"""Turns a file's bytes into text."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from legation_shared.errors import ConfigError


class WrongEncoding(ConfigError):
    """A file is not in the encoding that was given for it."""


def codec_named(encoding: str) -> str:
    """The codec's own name. For UTF-8, it is the one that drops a byte order mark."""
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ConfigError(
            f'encoding is {encoding!r}; expected a Python codec, such as "utf-8", "cp1252" or "utf-16".'
        ) from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Opens a file, plain or gzipped. Line ends come as they are."""
    opener = gzip.open if is_packed(path) else open
    try:
        with opener(path, "rt", encoding=codec_named(encoding), newline="") as file:
            yield file
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ConfigError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def wrong_encoding(path: Path, encoding: str) -> WrongEncoding:
    return WrongEncoding(
        f"{path} is not {encoding} text. Set encoding to the one that it was saved in: cp1252 from Windows in western "
        "Europe and the Americas, utf-16 for Excel's Unicode text, or any other Python codec."
    )


def refuse_wide_text(path: Path, encoding: str, start: str) -> None:
    """Refuses UTF-16 that was decoded as UTF-8, which gives a NUL beside every letter."""
    start = start[:1000]
    if start.count("\0") > len(start) / 4:
        raise wrong_encoding(path, encoding)
