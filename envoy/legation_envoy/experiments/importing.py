"""Imports an experiment's source in a worker, and says what is missing."""

import ast
import importlib
import platform
import sys
from pathlib import Path
from types import ModuleType

from legation_shared.errors import SourceError
from legation_shared.experiments.imports import require_packages, sure_imports
from legation_shared.experiments.job import MAIN_MODULE
from legation_shared.order.determinism import begin_task
from legation_shared.order.generators import seed_globals


def write_source(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # After this mark Python refuses another `coding:`, under which it would read other code than the reviewer.
        (folder / name).write_text(text, encoding="utf-8-sig")


def load_source(files: dict[str, str], folder: Path, seed: int) -> ModuleType:
    """Imports what `write_source` wrote. What the import itself draws at random is the same at every site."""
    needed: set[str] = set()
    for name, text in files.items():
        try:
            needed.update(sure_imports(ast.parse(text, name)))
        except SyntaxError as error:
            raise SourceError(
                f"Python {platform.python_version()} here cannot read {name}, line {error.lineno}: {error.msg}. "
                "Write that line in a way that it knows."
            ) from None
    sys.path.insert(0, str(folder))
    packages = {name.partition(".")[0] for name in needed}
    require_packages(packages)
    # What only a function imports is imported now too, so that a worker's first round is like any other.
    if "torch" in packages:
        importlib.import_module("torch")
    begin_task(seed)
    seed_globals(seed)
    module = importlib.import_module(MAIN_MODULE)
    for name in sorted(needed):
        path = name.replace(".", "/")
        if f"{path}.py" in files or f"{path}/__init__.py" in files:
            importlib.import_module(name)
    return module
