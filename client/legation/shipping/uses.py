"""What a function's text does with modules and outer names."""

import ast
import importlib.util
from contextlib import suppress
from types import FunctionType, ModuleType

from legation.shipping.definitions import define_function
from legation_shared.errors import SourceError

ANY_NAME = "*"
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")


class Uses(ast.NodeVisitor):
    """Collects over any number of functions."""

    def __init__(self, modules: dict[str, ModuleType]) -> None:
        """`modules` are the user's own."""
        self._modules = modules
        self.looked_up: set[tuple[str, str]] = set()
        """Pairs of an own module and a name in it, or ANY_NAME."""
        self.written: set[str] = set()
        """The globals, and the attributes of classes and modules, that the functions change themselves."""

    def add(self, function: FunctionType) -> None:
        with suppress(SourceError):  # as for the methods that a dataclass makes
            found = define_function(function)
            self._globals = function.__globals__
            self._aliases = {name: m.__name__ for name, m in found.namespace.items() if isinstance(m, ModuleType)}
            self.visit(found.node)

    def _module(self, node: ast.expr) -> str | None:
        """The own module that an expression stands for."""
        if isinstance(node, ast.Name):
            name = self._aliases.get(node.id)
        elif isinstance(node, ast.Attribute) and (base := self._module(node.value)):
            name = getattr(vars(self._modules[base]).get(node.attr), "__name__", None)
        else:
            return None
        return name if name in self._modules else None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self._aliases[alias.asname or top] = alias.name if alias.asname else top

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        with suppress(ImportError):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), self._globals.get("__package__"))
            for alias in node.names:
                self._aliases[alias.asname or alias.name] = f"{base}.{alias.name}"
                if base in self._modules:
                    self.looked_up.add((base, alias.name))

    def visit_Name(self, node: ast.Name) -> None:
        module = self._globals["__name__"] if node.id in ("globals", "eval") else self._module(node)
        if module in self._modules:
            self.looked_up.add((module, ANY_NAME))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Store) and getattr(node.value, "id", None) != "self":
            self.written.add(node.attr)
        if node.attr in _MUTATORS:
            self._note_written(node.value)
        if module := self._module(node.value):
            self.looked_up.add((module, ANY_NAME if node.attr == "__dict__" else node.attr))
        if inner := self._module(node):
            self.looked_up.add((inner, ANY_NAME))
        base = node.value
        while isinstance(base, ast.Attribute) and self._module(base):
            base = base.value
        if not self._module(base):
            self.visit(base)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._note_written(node.value)
        self.generic_visit(node)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.written.update(node.names)

    visit_Nonlocal = visit_Global

    def _note_written(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name) and target.id in self._globals:
            self.written.add(target.id)
