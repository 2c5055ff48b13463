"""Builds one module from functions and all that they reach. The same code gives the same text, and digest."""

import ast
import builtins
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from legation.shipping.definitions import (
    Definition,
    Namespace,
    define_class,
    define_function,
    is_dunder,
    parsed,
    recover_variables,
    texts_of,
    unwrapped,
)
from legation.shipping.literals import is_plain_namedtuple, literal
from legation.shipping.modules import find_module, imported_by, is_own, own_files
from legation.shipping.rebuilding import check_rebuilt
from legation_shared.errors import SourceError
from legation_shared.experiments.imports import sure_imports
from legation_shared.experiments.job import MAIN_MODULE

_ABSENT: Any = object()
# Constants come first, then functions, which may be called while a class is built, then classes.
_CONSTANT, _FUNCTION, _CLASS = range(3)


@dataclass
class _Statement:
    text: str
    after: list[str] = field(default_factory=list)
    """The names that must be bound before it runs."""
    rank: int = _CONSTANT
    uses: list[str] = field(default_factory=list)


def bundle(functions: dict[str, Callable[..., Any]]) -> tuple[dict[str, str], dict[str, str]]:
    """The source files by path, and the name of each function in the main one."""
    module = _Module()
    names = {}
    for operation, function in functions.items():
        name = getattr(unwrapped(function), "__name__", "")
        inner = function.func if isinstance(function, partial) else function
        namespace = getattr(unwrapped(inner), "__globals__", {})
        names[operation] = name if name.isidentifier() and name not in module.values else f"{operation}_function"
        module.bind(names[operation], function, namespace, "the experiment")
    text = module.text().replace("\r\n", "\n")
    try:
        compile(text, MAIN_MODULE, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise SourceError(f"The code cannot stand on its own: {error.msg}. Keep such values in site.state.") from None
    files = {f"{MAIN_MODULE}.py": text, **own_files(list(imported_by(parsed(text), "")))}
    check_rebuilt(files, module.values)
    return files, names


def needed_packages(files: dict[str, str]) -> set[str]:
    """The top-level packages that the source is sure to import, and does not bring along."""
    imported = {name.partition(".")[0] for text in files.values() for name in sure_imports(parsed(text))}
    return imported - {path.partition("/")[0].removesuffix(".py") for path in files}


class _Module:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: dict[str, _Statement] = {}
        self._lazy_annotations = False

    def _claim(self, name: str, value: Any, user: str) -> None:
        if self.values.setdefault(name, value) is not value:
            raise SourceError(
                f'"{name}" stands for two different things, one of them in {user}. Rename one or, if you have '
                "redefined it, run the cells that use it again."
            )

    def bind(self, name: str, value: Any, namespace: Namespace, user: str) -> None:
        """Has `name` mean `value` in the module. `user` is the code that needs it."""
        known = name in self.values
        self._claim(name, value, user)
        if known:
            return
        inner = unwrapped(value)
        if isinstance(value, ModuleType):
            self._imports.add(f"import {_named_as(value.__name__, name)}")
        elif is_plain_namedtuple(value) and not _home_of(value):
            self._constant(name, value, namespace, user)
        elif isinstance(inner, FunctionType | type) and not _home_of(value):
            self._define(name, value, inner, namespace, user)
        elif statement := self._import_for(name, value, namespace):
            self._imports.add(statement)
        else:
            self._constant(name, value, namespace, user)

    def _import_for(self, name: str, value: Any, namespace: Namespace) -> str | None:
        """The user's own import statement if there is one, since that names the public place."""
        if type(value) in (int, float, bool, str, bytes, type(None), tuple):
            return None
        written = [place for place in _written_imports(name, namespace) if _found_at(*place) is value]
        if place := next(iter(written), None) or _home_of(value):
            if type(value) in (list, dict, set) and is_own(place[0]):  # it may have been edited since
                return None
            return f"from {place[0]} import {_named_as(place[1], name)}"
        return None

    def _constant(self, name: str, value: Any, namespace: Namespace, user: str) -> None:
        statement = self._statements[name] = _Statement("")

        def need(module: str) -> str:
            alias = "_" + module.replace(".", "_")
            self.bind(alias, sys.modules[module], {}, user)
            return alias

        def other(item: Any) -> str:
            own_name = getattr(item, "__name__", None)
            if own_name == "<lambda>":
                own_name = f"{name}_{len(statement.after)}"
            if item is value or not isinstance(own_name, str) or not own_name.isidentifier():
                raise _cannot_travel(name, item, user)
            if home := _home_of(item):
                return f"{need(home[0])}.{home[1]}"
            self.bind(own_name, item, namespace, user)
            statement.after.append(own_name)
            return own_name

        statement.text = f"{name} = {literal(value, need, other)}"
        if isinstance(value, logging.Logger):
            statement.text += f"\n{name}.setLevel({value.getEffectiveLevel()})"

    def _define(self, name: str, value: Any, inner: Any, namespace: Namespace, user: str) -> None:
        found = define_class(inner, namespace) if isinstance(inner, type) else define_function(inner)
        if inner is not value and not getattr(found.node, "decorator_list", None):
            raise _cannot_travel(name, value, user)
        own_name = getattr(found.node, "name", name)
        if own_name != name:
            if inner is not value and found.namespace.get(own_name, value) is not value:  # wrapped once more
                raise _cannot_travel(name, value, user)
            self.bind(own_name, value, namespace, user)
            self._statements[name] = _Statement(f"{name} = {own_name}", [own_name], _FUNCTION)
            return
        recover_variables(inner, found)
        names = found.names()
        text = f"{name} = {found.text}" if isinstance(found.node, ast.Lambda) else found.text
        rank = _CLASS if isinstance(inner, type) else _FUNCTION
        self._statements[name] = _Statement(text, [used for used in names if names[used]], rank, list(names))
        self._lazy_annotations |= found.lazy_annotations
        for used in names:
            if used in found.namespace and not is_dunder(used):
                self.bind(used, found.namespace[used], found.namespace, name)
            elif hasattr(builtins, used) and not used.startswith("__"):
                self._claim(used, getattr(builtins, used), name)
            elif not used.startswith("__") and not (names[used] and found.lazy_annotations):
                raise SourceError(f'{name} uses "{used}", which is not defined. Run the cell that defines it.')
        for module in _submodules(found):
            self._imports.add(
                f"__import__({module!r})" if module.partition(".")[0] not in self.values else f"import {module}"
            )

    def text(self) -> str:
        ordered: dict[str, str] = {}
        called: set[str] = set()
        found = self._statements

        def place(name: str, path: tuple[str, ...] = ()) -> None:
            if name in found and name not in ordered and name not in path and not set(found[name].after) & set(path):
                for needed in found[name].after:
                    place(needed, (*path, name))
                ordered[name] = found[name].text
            if path and name in ordered and name not in called:  # it may be called at once, so all it uses is needed
                called.add(name)
                for used in found[name].uses:
                    place(used, path)

        latest_first = list(reversed(found))  # what a definition uses is found after it
        for name in sorted(latest_first, key=lambda name: (bool(found[name].after), found[name].rank)):
            place(name)
        imports = ["from __future__ import annotations"] if self._lazy_annotations else []
        imports += sorted(self._imports, key=lambda line: (not line.startswith("import "), line))
        independent = [name for name in ordered if found[name].rank == _CONSTANT and not found[name].after]
        constants = [ordered.pop(name) for name in independent]
        head = "\n\n".join(filter(None, map("\n".join, (imports, constants))))
        return "\n\n\n".join(filter(None, [head, *ordered.values()])) + "\n"


def _named_as(imported: str, name: str) -> str:
    return imported if imported == name else f"{imported} as {name}"


def _found_at(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, _ABSENT)


def _home_of(value: Any) -> tuple[str, str] | None:
    """The module and name under which a function or class can be imported, by the shortest public path."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    parts = module.split(".")
    places = [(".".join(parts[:depth]), name) for depth in range(1, len(parts) + 1)]
    if module.startswith("legation_"):
        places.insert(0, ("legation", name))
    return next((place for place in places if _found_at(*place) is value and find_module(place[0])), None)


def _written_imports(name: str, namespace: Namespace) -> Iterator[tuple[str, str]]:
    for text in texts_of(namespace):
        for node in ast.walk(parsed(text)):
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                aliases = (alias for alias in node.names if (alias.asname or alias.name) in (name, "*"))
                yield from ((node.module, name if alias.name == "*" else alias.name) for alias in aliases)


def _submodules(found: Definition) -> Iterator[str]:
    """The modules that the user imported as `import a.b`, and that this code reaches as `a.b`."""
    written = {
        alias.name
        for text in texts_of(found.namespace)
        for node in ast.walk(parsed(text))
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    for node in ast.walk(found.node):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            if isinstance(module := found.namespace.get(root), ModuleType):
                path = f"{module.__name__}.{rest}"
                if any(f"{name}.".startswith(f"{path}.") for name in written):
                    yield path


def _cannot_travel(name: str, value: Any, user: str) -> SourceError:
    return SourceError(
        f'{user} uses "{name}", which holds a {type(value).__name__} and cannot travel as source. Create it inside '
        "the function, or pass arrays and plain values in params={...}."
    )
