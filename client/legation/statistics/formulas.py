"""Parses a model's formula into terms, with the meaning that R and patsy give it."""

import ast
import re
from typing import Any

from legation.statistics.filters import Lookup, parse_expression
from legation_shared.errors import InvalidArgument
from legation_shared.statistics.questions import MAX_FACTORS, MAX_PARAMETERS

_EXAMPLE = "age + stage + age:sex"
Term = tuple[str, ...]


class Terms:
    """The right side of a formula.

    Attributes:
        terms: Each as the names of its columns.
        spelled: How the formula writes a column, where that is not its plain name.
    """

    def __init__(self, text: Any, lookup: Lookup) -> None:
        # Python's ** binds more tightly than its *, as a formula's colon does.
        plain = re.sub(r"`[^`]*`|:|\*\*", _operator, text) if isinstance(text, str) else text
        tree, self._quoted = parse_expression(plain, "The formula", _EXAMPLE)
        self._lookup = lookup
        self.spelled: dict[str, str] = {}
        self.terms = [term for term in self._parse(tree, 0) if term]

    def _parse(self, node: ast.expr, depth: int) -> list[Term]:
        if depth > 2 * MAX_PARAMETERS:
            raise _too_large()
        match node:
            case ast.Constant(value=1):
                return [()]
            case ast.Name(id=name):
                return [(self._lookup(self._quoted.get(name, name)).name,)]
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name)], keywords=[]):
                column = self._lookup(self._quoted.get(name, name))
                if not column.levels:
                    raise InvalidArgument(f'"{column.name}" has no levels in the sites\' dictionaries. Leave out C().')
                self.spelled[column.name] = f"C({column.name})"
                return [(column.name,)]
            case ast.BinOp(left=left, op=ast.Add() | ast.Mult() | ast.Pow() as sign, right=right):
                ones, others = self._parse(left, depth + 1), self._parse(right, depth + 1)
                summed = [] if isinstance(sign, ast.Pow) else ones + others
                products = [] if isinstance(sign, ast.Add) else [one + other for one in ones for other in others]
                return _distinct(summed + products)
        raise InvalidArgument(
            f"A formula joins columns with +, : and *, as in {_EXAMPLE}. It computes nothing, and keeps its intercept. "
            "A name with dots or spaces goes between backticks."
        )


def _operator(found: re.Match[str]) -> str:
    """Turns a colon into **, and a written ** into /, which is then refused. A name in backticks stays."""
    return {":": "**", "**": "/"}.get(found[0], found[0])


def _too_large() -> InvalidArgument:
    return InvalidArgument(f"The formula is past the limits of {MAX_PARAMETERS} terms, each of {MAX_FACTORS} columns.")


def _distinct(terms: list[Term]) -> list[Term]:
    first: dict[frozenset[str], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    if len(first) > MAX_PARAMETERS or max(map(len, first)) > MAX_FACTORS:
        raise _too_large()
    return list(first.values())


def split_formula(formula: Any) -> tuple[str, str]:
    """The outcome's name, and the right side."""
    text = formula[:10_000] if isinstance(formula, str) else ""
    found = re.fullmatch(r"\s*(?:`([^`]+)`\s*|([^~`]+))~(.*)", text, re.S)
    if not found:
        raise InvalidArgument(
            f"The formula is {formula!r:.200}; expected an outcome and terms, as in event ~ {_EXAMPLE}."
        )
    return found[1] or found[2].strip(), found[3]
