"""Which modules some source is sure to import, and which of those are not installed."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator

from legation_shared.errors import SourceError


def sure_imports(node: ast.AST) -> Iterator[str]:
    """The names imported, but for those under `try` or `if`, which the code may do without."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level and node.module:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.Try | ast.If | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from sure_imports(child)


def require_packages(names: Iterable[str]) -> None:
    """Looks for top-level packages, without importing any."""
    importlib.invalidate_caches()
    if missing := sorted(name for name in names if name not in sys.modules and not importlib.util.find_spec(name)):
        raise SourceError(
            f"These packages are not installed: {', '.join(missing)}. Legation installs nothing; ask the site's "
            "operator to, or do without them."
        )
