"""Drafts the config of a folder of images or volumes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from legation_envoy.readers.folders import stem_of
from legation_envoy.readers.grouping import plain_key
from legation_envoy.readers.images import list_images
from legation_envoy.readers.paths import is_stray
from legation_envoy.readers.pictures import check_picture_options, open_picture
from legation_envoy.readers.tables.sources import TABLE_SUFFIXES
from legation_envoy.readers.volumes.reader import FoldersInDoubt, Volumes
from legation_envoy.setup.draft import Draft, named_target
from legation_envoy.setup.questions import Question, Questions
from legation_shared.errors import ConfigError, SampleError
from legation_shared.extras import needing

_PAIRS = (("images", "masks"), ("images", "labels"), ("imagesTr", "labelsTr"))
_IMAGES_MEASURED = 32
_USUAL_SIZE = (224, 224)  # for images whose sizes differ
_PATIENT_PATTERN = "A PATTERN THAT FINDS THE PATIENT IN A FILE NAME"


def _folders(paths: dict[str, Path]) -> dict[str, Any]:
    """The params `path` and, if there are any, `masks`."""
    for pair in _PAIRS:
        if all((path / folder).is_dir() for path in paths.values() for folder in pair):
            images, masks = ({name: str(path / folder) for name, path in paths.items()} for folder in pair)
            return {"path": images, "masks": masks}
    return {"path": {name: str(path) for name, path in paths.items()}}


def draft_images(root: Path, paths: dict[str, Path], questions: Questions) -> Draft:
    check_picture_options(None, "RGB")
    params = _folders(paths)
    found = list_images(params["path"]["train"])
    if "masks" not in params:
        params |= _labels(root, list(found), questions)
    elif any(name.lower().endswith((".jpg", ".jpeg")) for name in list_images(params["masks"]["train"])):
        params["mask_threshold"] = 128
    files = list(found.values())
    sizes = set()
    for file in files[:: len(files) // _IMAGES_MEASURED + 1]:
        with suppress(SampleError):  # `envoy check` lists all such files
            sizes.add(open_picture(Path(file).read_bytes(), file).image.size)
    width, height = sizes.pop() if len(sizes) == 1 else _USUAL_SIZE
    advice = ["mode: L  # RGB by default; also RGBA, or I;16 for 16-bit grey", "classes: [...]  # in label order"]
    notes = {"size": "Every site needs the same size."}
    return Draft("ImageFolder", params | {"size": [height, width]}, advice, notes, _patients(params))


def draft_volumes(root: Path, paths: dict[str, Path], questions: Questions) -> Draft:
    with needing("volumes"):
        from legation_envoy.readers.volumes.finding import find_volumes
    params = _folders(paths)
    found = find_volumes(params["path"]["train"], [])
    if "masks" not in params:
        params |= _labels(root, list(found), questions)
    is_dicom = any(volume.format == "DICOM" for volume in found.values())
    draft = Draft("Volumes", params, split_by="PatientID" if is_dicom else _patients(params))
    with suppress(ConfigError):  # `envoy check` says what else is wrong
        try:
            Volumes(**params)
        except FoldersInDoubt:
            question = Question("folders", f"Are the folders in {root} classes, or patients?", ("classes", "patients"))
            folders = sorted({name.partition("/")[0] for name in found})
            params["classes"] = folders if questions.ask(question, "patients") == "classes" else []
            draft.notes["classes"] = "the folders that stand for classes, in label order"
    return draft


def _patients(params: dict[str, Any]) -> str:
    """What to split by. A wrong guess would put patients on both sides, so there is none."""
    return str(next(iter(params.get("labels", {}).get("columns", ())), _PATIENT_PATTERN))


def _labels(root: Path, names: list[str], questions: Questions) -> dict[str, Any]:
    """The param `labels`, if one table beside the files has a column that names them."""
    entries = sorted(root.iterdir()) if root.is_dir() else []
    tables = [entry for entry in entries if entry.name.lower().endswith(TABLE_SUFFIXES) and not is_stray(entry.name)]
    by_dataset = {table.name.partition(".")[0].lower(): str(table) for table in tables}
    is_each_its_own = len(tables) > 1 and all((root / name).is_dir() for name in by_dataset)
    if len(tables) != 1 and not is_each_its_own:
        return {}
    with needing("tables"):
        from legation_envoy.setup.column_drafts import is_named_as_id
        from legation_envoy.setup.table_drafts import read_sheets
    labels: dict[str, Any] = {"path": by_dataset if is_each_its_own else str(tables[0])}
    labels |= {key: questions.given[key] for key in ("encoding", "sheet") if key in questions.given}
    sheets = read_sheets(labels, questions, is_vouched=True)
    stems = {_last_stem(name) for name in names}
    header = [name for name in sheets[0].names if name]
    named = {
        name: {_last_stem(text) for sheet in sheets for text in sheet.find(name).texts.to_pylist()} for name in header
    }
    file = max(header, key=lambda name: len(stems & named[name]))
    if not (others := [name for name in header if name != file]) or 2 * len(stems & named[file]) <= len(stems):
        return {}
    usual = others[0] if len(others) == 1 else named_target(others).get("target")
    question = Question("target", f"Which column of {tables[0]} holds the labels?", others)
    if ids := [name for name in others if is_named_as_id(name) and len(named[name]) < len(named[file])]:
        labels["columns"] = {min(ids, key=lambda name: len(named[name])): {"type": "id"}}
    target = questions.given.get("target") or usual or questions.ask(question)
    return {"labels": labels | {"file": file, "target": target}}


def _last_stem(name: str) -> str:
    return plain_key(stem_of(name).replace("\\", "/").rpartition("/")[2])
