"""Tells the user's own modules from installed ones, and collects their files."""

import ast
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from legation.shipping.definitions import parsed


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]


def find_module(name: str) -> Any:
    """A module's spec, found without importing anything. None if it cannot be imported under that name."""
    if name.partition(".")[0] == "__main__":
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return importlib.util.find_spec(name)
    folders = getattr(find_module(name.rpartition(".")[0]), "submodule_search_locations", None)
    return importlib.machinery.PathFinder.find_spec(name, folders) if folders else None


def is_own(name: str) -> bool:
    spec = find_module(name)
    if spec is None or name.partition(".")[0].partition("_")[0] == "legation":
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    folders = {folder for place in places for folder in Path(place).resolve().parents}
    installed = folders & set(_library_folders()) or any(f.name in ("site-packages", "dist-packages") for f in folders)
    return bool(places) and not installed


def imported_by(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module which this code imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def own_files(names: list[str]) -> dict[str, str]:
    """The text, by path, of the modules that are the user's own, of their packages and of all that they import."""
    files = {}
    seen = set()
    queue = list(names)
    for name in queue:
        if name in seen or not is_own(name):
            continue
        seen.add(name)
        spec = find_module(name)
        if package := name.rpartition(".")[0]:
            queue.append(package)
        if spec.has_location and spec.origin.endswith(".py"):
            with tokenize.open(spec.origin) as file:
                text = file.read()
            files[name.replace(".", "/") + ("/__init__.py" if spec.submodule_search_locations else ".py")] = text
            queue += imported_by(parsed(text), spec.parent)
    return dict(sorted(files.items()))
