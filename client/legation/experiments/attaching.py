"""The files of `files=`: lists them, and reads them for the upload."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from legation.experiments.uploading import Content
from legation_shared.errors import InvalidArgument, NotFound
from legation_shared.experiments.file_cache import sha256_of
from legation_shared.experiments.job import MAX_ATTACHMENTS, Attachment, check_attachments
from legation_shared.wire.flow import CHUNK_BYTES

_UNKNOWN = "0" * 64
_LEFT_OUT = (".git", ".cache", ".ipynb_checkpoints", "__pycache__", ".DS_Store")


def absolute_paths(files: Any) -> dict[str, str]:
    if not isinstance(files, Mapping) or not all(isinstance(path, str | os.PathLike) for path in files.values()):
        raise InvalidArgument(f'files is {files!r:.100}; expected names and paths, as in {{"base": "models/gpt2"}}.')
    if "" in map(os.fspath, files.values()):
        raise InvalidArgument("files has an empty path; expected a file or a folder.")
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in files.items()}


def attachments_of(paths: dict[str, str]) -> list[Attachment]:
    """Lists and hashes the files, in an order that does not depend on the disk. The limits are checked first."""
    found = []
    try:
        for name, root in paths.items():
            if os.path.isfile(root):
                found.append(Attachment(name, Path(root).name, os.path.getsize(root), _UNKNOWN, alone=True))
                continue
            found += [
                Attachment(name, path, Path(root, path).stat().st_size, _UNKNOWN) for path in _files_in(name, root)
            ]
        check_attachments(found)
        return sorted(file._replace(sha256=sha256_of(_place_of(file, paths))) for file in found)
    except OSError as error:
        raise InvalidArgument(
            f"files: cannot read {error.filename}: {error.strerror}. Fix it, or leave it out."
        ) from None


def _place_of(file: Attachment, paths: dict[str, str]) -> Path:
    return Path(paths[file.name]) if file.alone else Path(paths[file.name], file.path)


def _files_in(name: str, root: str) -> list[str]:
    """The files under `root`, by relative path. Links are followed, as a model in a download cache consists of them."""
    if not os.path.isdir(root):
        raise NotFound(f'files["{name}"] is {root}, which is no file or folder. Check the path.')
    files = []
    folders = [(Path(root), {Path(root).resolve()})]  # each with the folders around it, to notice a circle
    for folder, around in folders:
        for path in folder.iterdir():
            if path.name in _LEFT_OUT:
                continue
            if path.is_file():
                files.append(path.relative_to(root).as_posix())
            elif path.is_dir() and path.resolve() not in around:
                folders.append((path, around | {path.resolve()}))
            else:
                raise InvalidArgument(f"{path} is a broken or circular link, or a special file. Remove it.")
            if len(files) + len(folders) > 2 * MAX_ATTACHMENTS:
                raise InvalidArgument(f"{root} holds over {MAX_ATTACHMENTS:,} files. Deliver only what the task needs.")
    if not files:
        raise InvalidArgument(f'files["{name}"] is {root}, which holds no file. Check the path.')
    return files


def contents_of(attachments: list[Attachment], paths: dict[str, str]) -> dict[str, Content]:
    """Returns what there is to upload, by SHA-256."""
    return {file.sha256: Content(file.size, partial(_read, _place_of(file, paths), file.size)) for file in attachments}


def _read(path: Path, stop: int, start: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        while start < stop:
            if not (chunk := file.read(min(CHUNK_BYTES, stop - start))):
                raise OSError(f"{path} has become shorter")
            start += len(chunk)
            yield chunk
