"""Finds the text that defined a function or a class, in a script or a notebook cell."""

import __future__

import ast
import builtins
import inspect
import linecache
import re
import symtable
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any

from legation.shipping.compiled import is_compiled_from
from legation_shared.errors import SourceError

Namespace = dict[str, Any]
_RUNNING_MAGICS = ("time", "capture", "prun")


@dataclass(frozen=True)
class Definition:
    text: str
    node: Any
    namespace: Namespace
    """Its globals, with the variables of any function around it."""
    lazy_annotations: bool

    def names(self) -> dict[str, bool]:
        """The outside names that it uses, and for each whether it is needed at once or only in a later call."""
        found: dict[str, bool] = {}
        attributes = assignments(self.node) if isinstance(self.node, ast.ClassDef) else {}
        # The attributes that are set from an outer name of the same spelling, as in `lr = lr`.
        passed_on = {name for name in attributes if name in re.findall(r"\w+", ast.unparse(attributes[name]))}
        top = symtable.symtable(self.text, "<source>", "exec")
        tables = [(top, True)]
        for table, at_once in tables:
            for symbol in table.get_symbols():
                name = symbol.get_name()
                known = name in self.namespace
                if symbol.is_declared_global() and (table is not top or not symbol.is_referenced()):
                    used = known and table is not top
                else:
                    used = symbol.is_referenced() and (symbol.is_global() or (known and name in passed_on))
                if used:
                    found[name] = found.get(name, False) or at_once
            tables += [(child, at_once and not isinstance(child, symtable.Function)) for child in table.get_children()]
        return dict(sorted(found.items()))


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def recover_variables(value: Any, found: Definition) -> None:
    """Adds the variables that its defaults, bases or attributes were set from, if their function has since returned."""
    if isinstance(value, type):
        fixed = list(zip(found.node.bases, vars(value).get("__orig_bases__", value.__bases__), strict=False))
        assigned = assignments(found.node)
        for key in assigned.keys() & vars(value).keys():
            if getattr(assigned[key], "id", key) not in assigned.keys() - {key}:  # not from another attribute
                fixed.append((assigned[key], vars(value)[key]))
    else:
        fixed = [(expression, default) for _, expression, default in defaults(value, found.node)]
    for expression, then in fixed:
        if isinstance(expression, ast.Name) and not hasattr(builtins, expression.id):
            found.namespace.setdefault(expression.id, then)


def defaults(function: FunctionType, node: Any) -> Iterator[tuple[str, ast.expr, Any]]:
    """For each parameter with a default: its name, the default's expression and its value."""
    positional = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
    names = positional[len(positional) - len(node.args.defaults) :]
    yield from zip(names, node.args.defaults, function.__defaults__ or (), strict=False)
    for argument, expression in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
        if expression and argument.arg in (function.__kwdefaults__ or {}):
            yield argument.arg, expression, (function.__kwdefaults__ or {})[argument.arg]


def assignments(node: ast.ClassDef) -> dict[str, ast.expr]:
    found = {}
    for line in node.body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            target = line.targets[0] if isinstance(line, ast.Assign) else line.target
            if isinstance(target, ast.Name):
                found[target.id] = line.value
    return found


@lru_cache(maxsize=512)
def parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # a cell that never ran
        return ast.Module([], [])


def texts_of(namespace: Namespace) -> list[str]:
    """The cells that ran in a namespace, latest first, and its file."""
    cells = namespace.get("In") if "get_ipython" in namespace else None
    texts = [_without_magic(cell, namespace) for cell in reversed(cells or [])]
    return [*texts, "".join(linecache.getlines(namespace.get("__file__") or "", namespace))]


def _without_magic(cell: str, namespace: Namespace) -> str:
    """IPython records a cell under %%time as a call that holds its text."""
    match parsed(cell).body:
        case [ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"), [ast.Constant(magic), _, ast.Constant(text)]))]:
            if magic in _RUNNING_MAGICS:
                return _without_magic(namespace["get_ipython"]().transform_cell(text), namespace)
    return cell


def unwrapped(value: Any) -> Any:
    """The function under any decorators."""
    inner = inspect.unwrap(value) if callable(value) and not isinstance(value, type) else value
    if isinstance(inner, FunctionType):
        for held in closure(inner).values():
            if isinstance(held, FunctionType) and held is not value and held.__globals__.get(held.__name__) is value:
                return held
    return inner


def closure(function: FunctionType) -> Namespace:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != type(cell)():  # not empty
            found[name] = cell.cell_contents
    return found


def text_around(function: FunctionType) -> str:
    """The cell, or the file as it is now, that a function comes from."""
    code, namespace = function.__code__, function.__globals__
    linecache.checkcache(code.co_filename)
    if lines := linecache.getlines(code.co_filename, namespace):
        return "".join(lines)
    if "get_ipython" not in namespace:
        return ""
    for text in texts_of(namespace):  # %%time compiles without keeping the lines
        with suppress(SyntaxError):
            if _nodes_of(function, parsed(text)) and is_compiled_from(code, text):
                return text
    return ""


def _starts(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _nodes_of(function: FunctionType, tree: ast.AST) -> list[Any]:
    code = function.__code__
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    nodes: list[Any] = [node for node in ast.walk(tree) if isinstance(node, kinds)]
    nodes = [n for n in nodes if (getattr(n, "name", "<lambda>"), _starts(n)) == (code.co_name, code.co_firstlineno)]
    spans = {(line, column) for line, _, column, end in code.co_positions() if column or end}
    return nodes if len(nodes) < 2 else [n for n in nodes if (n.body.lineno, n.body.col_offset) in spans][:1]


def define_function(function: FunctionType) -> Definition:
    text = text_around(function)
    if not (nodes := _nodes_of(function, parsed(text))):
        raise _no_source(function.__name__)
    return _definition(text, nodes[0], [function], function.__globals__)


def define_class(kind: type, namespace: Namespace) -> Definition:
    """Finds a class's text. A method leads to the very cell that defined it, however often the name was used since."""
    methods = [method for method in _methods(kind) if _nodes_of(method, parsed(text_around(method)))]
    for text in map(text_around, methods) if methods else texts_of(namespace):
        nodes = [node for name, node in _classes(parsed(text), "") if name == kind.__qualname__]
        if methods:
            nodes = [node for node in nodes if any(_nodes_of(method, node) for method in methods)]
        elif len(nodes) > 1:
            nodes = [node for node in nodes if _agrees(node, kind)]
        if len(set(map(ast.dump, nodes))) > 1:
            raise SourceError(f"{kind.__name__} is defined in several ways in one place. Give each its own name.")
        if nodes:
            return _definition(text, nodes[0], methods, methods[0].__globals__ if methods else namespace)
    raise _no_source(kind.__name__)


def _classes(tree: ast.AST, prefix: str) -> Iterator[tuple[str, ast.ClassDef]]:
    """The classes in a tree, with their qualified names."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _classes(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _classes(node, f"{prefix}{node.name}.<locals>.")
        elif not isinstance(node, ast.expr):
            yield from _classes(node, prefix)


def _agrees(node: ast.ClassDef, kind: type) -> bool:
    constants = {key: value for key, value in assignments(node).items() if isinstance(value, ast.Constant)}
    return all(vars(kind).get(key, ...) == constant.value for key, constant in constants.items())


def _methods(kind: type) -> Iterator[FunctionType]:
    for member in list(vars(kind).values()):
        for attribute in ("__func__", "fget", "func"):
            member = getattr(member, attribute, member)
        method = unwrapped(member)
        is_own = isinstance(method, FunctionType) and method.__module__ == kind.__module__
        if is_own and method.__code__.co_qualname.startswith(f"{kind.__qualname__}."):  # and not put there later
            yield method


def _definition(text: str, node: Any, functions: list[FunctionType], namespace: Namespace) -> Definition:
    own = ""
    if not isinstance(node, ast.Lambda):
        own = textwrap.dedent("\n".join(text.split("\n")[_starts(node) - 1 : node.end_lineno]))
    if list(map(ast.dump, parsed(own).body)) != [ast.dump(node)]:  # dedenting can change a long string
        own = ast.unparse(node)
    for function in functions:
        namespace = namespace | closure(function)
    lazy = any(function.__code__.co_flags & __future__.annotations.compiler_flag for function in functions)
    return Definition(own, node, namespace, lazy or namespace.get("annotations") is __future__.annotations)


def _no_source(name: str) -> SourceError:
    return SourceError(
        f"The source of {name} cannot be found. Define it with `def` or `class` in a file or a notebook cell. "
        "If its file has changed since it was run, run it again."
    )
