"""Works out which reader serves a data path, for `legation envoy init`."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from legation_envoy.readers.images import IMAGE_SUFFIXES
from legation_envoy.readers.paths import find_files, is_dicom, is_stray
from legation_envoy.readers.tables.sources import TABLE_SUFFIXES, is_sqlite, is_url
from legation_envoy.readers.text.reader import TEXT_SUFFIXES
from legation_envoy.readers.tfrecord.reader import TFRecord
from legation_envoy.setup.draft import Draft, named_target
from legation_envoy.setup.folder_drafts import draft_images, draft_volumes
from legation_envoy.setup.questions import Question, Questions
from legation_envoy.setup.text_drafts import draft_text, is_delimited
from legation_shared.errors import ConfigError
from legation_shared.extras import needing

_SPLITS = ("train", "val", "valid", "validation", "test")
_LOOKED_AT = 2000  # files
_STATISTICS_SUFFIXES = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt", ".rds", ".rdata")
_TO_CONVERT = {
    _STATISTICS_SUFFIXES: "a statistics program's. Export it as CSV or Parquet",
    (".mdb", ".accdb"): "an Access database. Export its table as CSV or Excel",
    (".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".pt"): "not read. Save it as .npy, or write a descriptor",
    (".nrrd", ".mha", ".mhd", ".mgz", ".mnc", ".hdr"): "a volume that is not read. Convert it to NIfTI",
    (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"): "an archive. Unpack it, and give the folder",
    (".pdf", ".doc", ".docx", ".xml", ".html"): "a document. Save its text as .txt or JSON Lines",
}


def detect(data: str, questions: Questions) -> Draft:
    """Drafts the config for `data`, which is a file, a folder or the URL of a database."""
    if is_url(data):
        return _table({"path": data, "query": questions.ask(Question("query", "Which SQL gives the rows?"))}, questions)
    root = Path(data).expanduser().absolute()
    paths = _datasets(root)
    params: dict[str, Any] = {"path": str(root) if paths == {"train": root} else {k: str(v) for k, v in paths.items()}}
    files = _some_files(paths["train"])

    def any_ends(*suffixes: str) -> bool:
        return any(file.name.lower().endswith(suffixes) for file in files)

    if any_ends(".nii", ".nii.gz", ".dcm") or any(map(is_dicom, files[:20])):
        return draft_volumes(root, paths, questions)
    if any_ends(*IMAGE_SUFFIXES):
        return draft_images(root, paths, questions)
    if any_ends(".npy") and _are_samples([file for file in files if file.suffix.lower() == ".npy"], questions):
        return draft_volumes(root, paths, questions)
    if len(files) == 1 and is_sqlite(files[0]):
        return _table(params | {"query": _sqlite_query(files[0], questions)}, questions)
    if any_ends(*TABLE_SUFFIXES) or (len(files) == 1 and is_delimited(files[0], questions)):
        return _table(params, questions)
    if any_ends(".npy", ".npz"):
        return Draft("Numpy", _arrays(paths), ["sample: x", "target: y"])
    if any_ends(*TEXT_SUFFIXES) and not any(".tfrec" in file.name.lower() for file in files):
        return draft_text(params, files, questions)
    for suffixes, what in _TO_CONVERT.items():
        if unread := [file for file in files if file.name.lower().endswith(suffixes)]:
            raise ConfigError(f"{unread[0]} is {what}.")
    try:
        names = list(TFRecord(paths["train"]).features)
    except ConfigError as error:
        raise ConfigError(
            f"{root} holds no images, volumes, tables, text or arrays, and as TFRecord: {error}"
        ) from None
    return Draft("TFRecord", params | named_target(names), ["sample: NAME"])


def _datasets(root: Path) -> dict[str, Path]:
    entries = [entry for entry in sorted(root.iterdir()) if not is_stray(entry.name)] if root.is_dir() else []
    named = [(entry.name.partition(".")[0].lower(), entry) for entry in entries]
    named = [(name, entry) for name, entry in named if name in _SPLITS and entry.suffix != ".idx"]
    if any(entry.is_dir() for _, entry in named):  # train.csv beside train/ holds its labels
        named = [(name, entry) for name, entry in named if entry.is_dir()]
    splits = dict(sorted(named, key=lambda pair: _SPLITS.index(pair[0])))
    return splits if "train" in splits and len(splits) == len(named) else {"train": root}


def _some_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return find_files(path)
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in sorted(names) if not is_stray(name))
    return list(itertools.islice(filter(Path.is_file, found), _LOOKED_AT)) or find_files(path)


def _table(params: dict[str, Any], questions: Questions) -> Draft:
    with needing("tables"):
        from legation_envoy.setup.table_drafts import draft_table
    if "password-env" in questions.given:
        params["password_env"] = questions.given["password-env"]
    return draft_table(params, questions)


def _sqlite_query(file: Path, questions: Questions) -> str:
    with needing("sql"):
        from legation_envoy.readers.tables.database import read_query
    listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
    tables = read_query(file, listing, None).columns[0].texts.to_pylist()
    only = 'SELECT * FROM "{}"'.format(tables[0].replace('"', '""')) if len(tables) == 1 else None
    if only and "query" not in questions.given:
        return only
    return questions.ask(Question("query", f"{file} has the tables {tables}. Which SQL gives the rows?"))


def _are_samples(files: list[Path], questions: Questions) -> bool:
    """Whether each .npy file is one sample, rather than many."""
    if len({file.parent for file in files}) > 1:
        return True
    if len(files) < 2 or all(file.stem.isalpha() for file in files):
        return questions.given.get("npy") == "one"
    try:
        shapes = [np.load(file, mmap_mode="r").shape for file in files]
    except (ValueError, EOFError):  # `envoy check` says why
        return False
    if min(map(len, shapes)) < 3:
        return questions.given.get("npy") == "one"
    if len({shape[1:] for shape in shapes}) > 1:
        return True
    question = f"{files[0]} has the shape {shapes[0]}. Does each file hold one sample, or many?"
    return questions.ask(Question("npy", question, ("one", "many"))) == "one"


def _arrays(paths: dict[str, Path]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, path in paths.items():
        files = find_files(path, (".npy", ".npz"))
        are_fields = len(files) > 1 and all(file.suffix == ".npy" and file.stem.isalpha() for file in files)
        found[name] = {file.stem: str(file) for file in files} if are_fields else str(path)
    return {"path": found}
