"""Defaults, bases and class attributes were fixed when their definition ran, but a site works them out again."""

import ast
import builtins
from collections.abc import Iterator
from typing import Any

from legation.shipping.definitions import Definition, assignments
from legation_shared.errors import SourceError

_PLAIN = (int, float, bool, str, bytes, tuple, type(None))


def check_fresh(name: str, value: Any, found: Definition) -> None:
    """Refuses a definition that would come out differently now. Expressions with calls are left unchecked."""
    for node, then in _fixed(value, found.node):
        if isinstance(node, ast.Name) and node.id not in found.namespace and not hasattr(builtins, node.id):
            found.namespace[node.id] = then  # a variable of a function that has since returned
        if any(isinstance(part, ast.Call | ast.Lambda | ast.Starred) for part in ast.walk(node)):
            continue
        try:
            now = eval(ast.unparse(node), dict(found.namespace))
        except Exception:
            continue
        same = now is then or (type(now) is type(then) and (now == then if callable(then) else repr(now) == repr(then)))
        if not same and (isinstance(then, _PLAIN) or type(now) is type(then)):
            raise SourceError(
                f'"{ast.unparse(node)}" has changed since {name} was defined. Run the cell of {name} again.'
            )


def _fixed(value: Any, node: Any) -> Iterator[tuple[ast.expr, Any]]:
    if not isinstance(value, type):
        yield from zip(node.args.defaults, value.__defaults__ or (), strict=False)
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        yield from ((default, value.__kwdefaults__[argument.arg]) for argument, default in keywords if default)
        return
    yield from zip(node.bases, vars(value).get("__orig_bases__", value.__bases__), strict=False)
    assigned = assignments(node)
    for key, expression in assigned.items():
        names = {part.id for part in ast.walk(expression) if isinstance(part, ast.Name)}
        if type(vars(value).get(key, ...)) in _PLAIN and not names & (assigned.keys() - {key}):
            yield expression, vars(value)[key]
