"""Builds the source as a site would, and refuses it unless that gives what this process holds.

The building happens in a forked copy of the process, where Python refuses to write files, start programs or connect.
"""

import ast
import gc
import importlib
import importlib.machinery
import importlib.util
import linecache
import logging
import os
import re
import signal
import sys
import traceback
import warnings
from types import ModuleType
from typing import Any, NoReturn

from legation.shipping.comparison import Comparison
from legation_shared.errors import SourceError
from legation_shared.experiments.job import MAIN_MODULE
from legation_shared.processes import exit_cause

_BUILD_SECONDS = 600
_REPORT_BYTES = 30_000
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ACTIONS = {
    *(f"os.{name}" for name in ("chmod", "chown", "link", "mkdir", "remove", "rename", "rmdir", "symlink")),
    *(f"os.{name}" for name in ("truncate", "utime", "exec", "fork", "kill", "killpg", "posix_spawn", "system")),
    *(f"socket.{name}" for name in ("bind", "connect", "sendmsg", "sendto")),
    *("sqlite3.connect", "subprocess.Popen"),
}
_KEEP_LIVE = "__keep_live__"


def check_rebuilt(files: dict[str, str], values: dict[str, Any]) -> None:
    """Raises SourceError unless the files build `values`, the live objects behind the main module's names."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads, none of which the copy needs
        copy = os.fork()
    if not copy:
        _report_from_copy(files, values, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            report = pipe.read().decode()
    except BaseException:
        os.kill(copy, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])
    if status:
        raise SourceError(
            f"Building the source again, to check it, ended with {exit_cause(status)}. Move slow or unusual work "
            f"from the top level of your modules into functions.\n{report}".rstrip()
        )
    if report:
        raise SourceError(report)


def _report_from_copy(files: dict[str, str], values: dict[str, Any], pipe: int) -> NoReturn:
    status, report = 1, ""
    try:
        _confine()
        report = _difference(files, values) or ""
        status = 0
    except BaseException:
        report = traceback.format_exc()
    finally:
        os.write(pipe, report.encode(errors="backslashreplace")[:_REPORT_BYTES])
        os._exit(status)


def _confine() -> None:
    def refuse_actions(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ACTIONS or (event == "open" and arguments[2] & _WRITING):
            raise PermissionError(f"{event} is not done while the source is checked")

    gc.disable()  # finalizers belong to the real process
    logging.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_BUILD_SECONDS)
    sys.stdin = sys.stdout = sys.stderr = nowhere = open(os.devnull, "r+")  # noqa: SIM115 (until the process ends)
    for descriptor in range(3):
        os.dup2(nowhere.fileno(), descriptor)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its threads did not survive the fork
    sys.addaudithook(refuse_actions)


def _difference(files: dict[str, str], values: dict[str, Any]) -> str | None:
    paths = {path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path for path in files}
    live = {name: vars(sys.modules[name]) for name in paths if name in sys.modules} | {MAIN_MODULE: values}
    sys.meta_path.insert(0, _Builder(files, paths, live))
    words = set(re.findall(r"\w+", "\n".join(files.values())))

    def build() -> dict[str, ModuleType]:
        for name in paths:
            sys.modules.pop(name, None)
        return {name: importlib.import_module(name) for name in sorted(live)}

    rebuilt = build()
    comparison = Comparison(live, rebuilt, words)
    found = comparison.differences()
    if comparison.generators and not found:
        again = {name: vars(module) for name, module in build().items()}
        again[MAIN_MODULE] = {name: again[MAIN_MODULE][name] for name in values if name in again[MAIN_MODULE]}
        unseeded = len(Comparison(again, rebuilt, words).generators)
        found = comparison.generators if len(comparison.generators) > unseeded else []
    return next(iter(found), None)


class _Builder:
    """Imports from the shipped text. A statement that cannot run here leaves its names with their live values."""

    def __init__(self, files: dict[str, str], paths: dict[str, str], live: dict[str, dict[str, Any]]) -> None:
        self._files, self._paths, self._live = files, paths, live

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._paths:
            return None
        found = self._live.get(name, {}).get("__spec__") or importlib.machinery.PathFinder.find_spec(name, path)
        location = found.origin if found else self._paths[name]
        folders = found.submodule_search_locations if found else None
        loader: Any = self
        return importlib.util.spec_from_file_location(name, location, loader=loader, submodule_search_locations=folders)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        text, live = self._files[self._paths[module.__name__]], self._live.get(module.__name__, {})
        filename = f"rebuilt/{module.__name__}"
        linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
        if module.__name__ == MAIN_MODULE:
            module.__file__ = filename
        try:
            tree = ast.parse(text)
        except SyntaxError:  # the sites report that
            vars(module).update(live)
            return
        tree.body = list(map(_tolerant, tree.body))
        vars(module)[_KEEP_LIVE] = lambda names: vars(module).update({n: live[n] for n in names if n in live})
        exec(compile(ast.fix_missing_locations(tree), filename, "exec", dont_inherit=True), vars(module))


def _tolerant(statement: ast.stmt) -> ast.stmt:
    """Wraps a statement so that, if it fails, the names that it binds get their live values."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    if is_text or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
        return statement
    guarded: Any = ast.parse(f"try: pass\nexcept BaseException: {_KEEP_LIVE}({_bound_names(statement)})").body[0]
    guarded.body = [statement]
    return ast.copy_location(ast.Try(guarded.body, guarded.handlers, [], []), statement)


def _bound_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, ast.Store) else []
    return [name for child in ast.iter_child_nodes(node) for name in _bound_names(child)]
