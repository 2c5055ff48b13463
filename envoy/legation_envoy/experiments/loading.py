"""Imports an experiment's source in a worker, and says what is missing."""

import ast
import importlib
import importlib.util
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from legation_shared.errors import SourceError
from legation_shared.experiments.messages import MAIN_MODULE
from legation_shared.order.determinism import begin_task


def load_source(files: dict[str, str], folder: Path, seed: int) -> ModuleType:
    needed: set[str] = set()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # After this mark Python refuses another `coding:`, under which it would read other code than the reviewer.
        (folder / name).write_text(text, encoding="utf-8-sig")
        try:
            needed.update(_sure_imports(ast.parse(text, name)))
        except SyntaxError as error:
            raise SourceError(
                f"Python {platform.python_version()} here cannot read {name}, line {error.lineno}: {error.msg}. "
                "Write that line in a way that it knows."
            ) from None
    sys.path.insert(0, str(folder))
    if missing := sorted(name for name in needed if name not in sys.modules and not importlib.util.find_spec(name)):
        raise SourceError(
            f"These packages are not installed: {', '.join(missing)}. Legation installs nothing; ask the site's "
            "operator to, or do without them."
        )
    if "torch" in needed:  # even if only a function imports it, so that round 1 seeds it like any other
        importlib.import_module("torch")
    begin_task(seed)
    return importlib.import_module(MAIN_MODULE)


def _sure_imports(node: ast.AST) -> Iterator[str]:
    """The top-level packages imported, but for those under `try` or `if`, which the code may do without."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level and node.module:
        yield node.module.partition(".")[0]
    elif not isinstance(node, ast.Try | ast.If | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _sure_imports(child)
