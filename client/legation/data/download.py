"""Fetches a descriptor's data."""

import filecmp
import hashlib
import os
import shutil
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zipfile
from http.client import HTTPException
from pathlib import Path

from tqdm import tqdm

from legation_shared.errors import ConfigError, InvalidArgument
from legation_shared.files import read_record, replacing, write_record

_ALGORITHMS = {64: "sha256", 96: "sha384", 128: "sha512"}


def download(
    url: str,
    folder: str | os.PathLike[str],
    checksum: str,
    *,
    unpack: bool = True,
    max_unpacked_bytes: int = 200 << 30,
) -> Path:
    """Fetches `url` into `folder` unless it is there already, and unpacks it if it is a zip or tar.

    `checksum` is the file's SHA-256, SHA-384 or SHA-512 in hex. Returns `folder` for an unpacked archive,
    otherwise the file. Unpacking writes only inside `folder`, and never over what is there.
    """
    checksum = checksum.lower().rpartition(":")[2].strip()
    if len(checksum) not in _ALGORITHMS:
        raise InvalidArgument(f"The checksum has {len(checksum)} digits; expected SHA-256, -384 or -512 in hex.")
    name = Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path)).name.lstrip(".") or "download"
    path = Path(folder) / name
    receipt = path.with_name(f".{name}.unpacked")
    if unpack and receipt.exists():
        done = read_record(receipt)
        if done["checksum"] == checksum and all((path.parent / entry).exists() for entry in done["entries"]):
            return path.parent
    if not path.exists():
        _fetch(url, path, checksum)
    else:
        with open(path, "rb") as file:
            found = hashlib.file_digest(file, _ALGORITHMS[len(checksum)]).hexdigest()
        _compare(path, found, checksum, "Delete the file to fetch it again, or correct the checksum.")
    is_zip = zipfile.is_zipfile(path) and path.suffix.lower() in ("", ".zip")  # .npz and .pt are zips too
    if not unpack or not (is_zip or tarfile.is_tarfile(path)):
        return path
    write_record(receipt, {"checksum": checksum, "entries": _unpack(path, is_zip, max_unpacked_bytes)})
    return path.parent


def _fetch(url: str, path: Path, checksum: str) -> None:
    digest = hashlib.new(_ALGORITHMS[len(checksum)])
    try:
        with urllib.request.urlopen(url, timeout=60) as reply, replacing(path) as file:
            total = int(reply.headers.get("Content-Length", 0)) or None
            with tqdm(desc=path.name, total=total, unit="B", unit_scale=True, disable=None) as bar:
                while block := reply.read(1 << 20):
                    file.write(block)
                    digest.update(block)
                    bar.update(len(block))
            _compare(url, digest.hexdigest(), checksum, "Nothing was kept. Check the URL and the checksum.")
    except (OSError, HTTPException, ValueError) as error:
        raise ConfigError(f"Cannot download {url}: {error}. Check the URL, or put the file at {path}.") from None


def _compare(what: object, found: str, expected: str, remedy: str) -> None:
    if found != expected:
        raise ConfigError(f"{what} has the checksum {found}; expected {expected}. {remedy}")


def _unpack(archive: Path, is_zip: bool, limit: int) -> list[str]:
    with (
        tempfile.TemporaryDirectory(dir=archive.parent, prefix=".unpacking-") as draft,
        zipfile.ZipFile(archive) if is_zip else tarfile.open(archive) as source,
    ):
        if isinstance(source, zipfile.ZipFile):
            members = [(member.filename, member.file_size) for member in source.infolist()]
        else:
            members = [(member.name, member.size) for member in source]
        size, room = sum(size for _, size in members), min(limit, shutil.disk_usage(draft).free)
        if size > room:
            raise ConfigError(f"{archive} unpacks to {size:,} bytes; max_unpacked_bytes and the disk allow {room:,}.")
        try:
            for name, _ in members:
                if name.startswith("/") or ".." in Path(name).parts:
                    raise tarfile.TarError(f"{name!r} points outside the folder")
            if isinstance(source, zipfile.ZipFile):
                source.extractall(draft)
            elif hasattr(tarfile, "data_filter"):
                source.extractall(draft, filter="data")
            else:
                raise tarfile.TarError("Python before 3.11.4 cannot do that safely; upgrade, or pass unpack=False")
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise ConfigError(f"Refusing to unpack {archive}: {error}. Nothing was unpacked.") from None
        entries = sorted(os.listdir(draft))
        _move_in(Path(draft), archive)
    return entries


def _move_in(draft: Path, archive: Path) -> None:
    """Merges `draft` into the archive's folder, where an interrupted unpacking may have left a part."""
    for source in sorted(draft.rglob("*")):
        target = archive.parent / source.relative_to(draft)
        if not os.path.lexists(source):
            continue  # went with its folder
        if not os.path.lexists(target):
            source.rename(target)
        elif not (source.is_dir() and target.is_dir()) and not filecmp.cmp(source, target, shallow=False):
            raise ConfigError(f"{archive} would overwrite {target}. Move that away, or use another folder.")
