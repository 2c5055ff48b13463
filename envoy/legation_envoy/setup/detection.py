"""Works out which reader serves a data path, for `legation envoy init`."""

import os
from pathlib import Path
from typing import Any

from legation_envoy.readers.images import IMAGE_SUFFIXES, ImageFolder
from legation_envoy.readers.paths import find_files, is_stray
from legation_envoy.readers.pictures import open_picture
from legation_envoy.readers.tables import TABLE_SUFFIXES, open_sheet
from legation_envoy.readers.tfrecord.reader import TFRecord
from legation_shared.errors import ConfigError

_SPLITS = ("train", "val", "valid", "validation", "test")
_TARGETS = ("label", "target", "class", "y", "labels", "outcome", "diagnosis")


def detect(data: Path) -> tuple[str, dict[str, Any], list[str]]:
    """The reader's class name, its params, and lines of advice."""
    data = data.expanduser().absolute()
    entries = [entry for entry in sorted(data.iterdir()) if not is_stray(entry.name)] if data.is_dir() else []
    named = [(entry.name.partition(".")[0].lower(), entry) for entry in entries]
    named = [(name, entry) for name, entry in named if name in _SPLITS and entry.suffix != ".idx"]
    splits = dict(sorted(named, key=lambda pair: _SPLITS.index(pair[0])))
    paths = splits if "train" in splits and len(splits) == len(named) else {"train": data}
    first = paths["train"]
    files = (Path(folder, name) for folder, _, names in os.walk(first) for name in sorted(names) if not is_stray(name))
    params: dict[str, Any] = {"path": {name: str(path) for name, path in paths.items()}}
    if any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in files):
        return "ImageFolder", *_images(paths, params)
    names = [file.name.lower() for file in find_files(first)]
    if any(name.endswith(TABLE_SUFFIXES) for name in names):
        return "Table", *_table(find_files(first, TABLE_SUFFIXES)[0], params)
    if any(name.endswith((".npy", ".npz")) for name in names):
        return "Numpy", _arrays(paths, params), ["sample: x", "target: y"]
    try:
        return "TFRecord", params | _target(list(TFRecord(first).features)), ["sample: NAME"]
    except ConfigError as error:
        raise ConfigError(f"{data} holds no images, tables or NumPy arrays, and as TFRecord: {error}") from None


def _table(file: Path, params: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    advice = ["target: NAME", "classes: [...]  # for a target of names, in label order", 'decimal: ","', "missing: 0"]
    try:
        sheet = open_sheet(file, "utf-8", ".")
    except ConfigError:  # `envoy check` says why, and by then there is a config to correct
        return params, [*advice, "columns: [...]", "encoding: latin-1"]
    params |= _target(sheet.names)
    if not (sheet.header_is_clear or "target" in params):  # what is written in a config is published
        return params, ["columns: [...]  # the first row may be a record; if it is the header, list its names", *advice]
    used = [name for name in sheet.names if name and name != params.get("target")]
    return params | {"columns": used}, ["Take ids and text out of columns. Every site needs the same list.", *advice]


def _target(names: list[str]) -> dict[str, str]:
    found = [name for name in names if name.lower().rpartition("/")[2] in _TARGETS]
    return {"target": found[0]} if len(found) == 1 else {}


def _arrays(paths: dict[str, Path], params: dict[str, Any]) -> dict[str, Any]:
    for name, path in paths.items():
        files = find_files(path, (".npy", ".npz"))
        if len(files) > 1 and all(file.suffix == ".npy" and file.stem.isalpha() for file in files):
            params["path"][name] = {file.stem: str(file) for file in files}
    return params


def _images(paths: dict[str, Path], params: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    if all((path / "images").is_dir() and (path / "masks").is_dir() for path in paths.values()):
        params = {
            key: {name: str(path / folder) for name, path in paths.items()}
            for key, folder in (("path", "images"), ("masks", "masks"))
        }
        if any(file.suffix.lower() in (".jpg", ".jpeg") for file in (paths["train"] / "masks").iterdir()):
            params["mask_threshold"] = 128
    files = list(ImageFolder(**params)._found["train"].values())
    sizes = {open_picture(Path(file).read_bytes(), file).image.size for file in files[:: len(files) // 32 + 1]}
    width, height = sizes.pop() if len(sizes) == 1 else (224, 224)
    advice = [
        "Every site needs the same size.",
        "mode: L  # RGB by default; also RGBA, or I;16 for 16-bit grey",
        "classes: [...]  # in label order",
    ]
    return params | {"size": [height, width]}, advice
