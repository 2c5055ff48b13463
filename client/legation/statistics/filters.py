"""Parses a filter into data. Python's parser reads it, and nothing of it is ever evaluated."""

import ast
import datetime
import re
import warnings
from collections.abc import Callable
from typing import Any

from legation_protos.v1.statistics_pb2 import Filter, Question
from legation_shared.errors import InvalidArgument, choices
from legation_shared.statistics.questions import MAX_NESTING

MAX_CHARACTERS = 4000
_LARGEST = 1e300  # number in a filter
_EPOCH = datetime.date(1970, 1, 1)
Lookup = Callable[[str], Question.Column]

_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "in", ast.NotEq: "not in"}
_LISTS = {ast.In: "in", ast.NotIn: "not in"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "in", "not in": "not in"}
_OPPOSITES = {"<": ">=", "<=": ">", "in": "not in", "missing": "present", "and": "or"}
_OPPOSITES |= {opposite: operator for operator, opposite in _OPPOSITES.items()}
_EXAMPLE = "age > 50 and (sex == 'F' or stage in ['I', 'II']) and not missing(bmi)"


def parse_expression(text: Any, what: str, example: str) -> tuple[ast.expr, dict[str, str]]:
    """Returns the syntax tree, and the names that stood between backticks by what replaces them."""
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise InvalidArgument(f"{what} is {text!r:.80}; expected text of up to {MAX_CHARACTERS:,} characters.")
    quoted: dict[str, str] = {}

    def replace(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        name = f"_quoted_{len(quoted)}_"
        quoted[name] = found[1]
        return f" {name} "

    plain = re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", replace, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"({plain}\n)", mode="eval").body, quoted
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidArgument(
            f"{what} {text!r:.200} cannot be read. Write it as in {example}, with `backticks` around a name that "
            "has spaces."
        ) from None


def parse_filter(text: Any, lookup: Lookup) -> Filter:
    tree, quoted = parse_expression(text, "The filter", _EXAMPLE)
    return _Parser(lambda name: lookup(quoted.get(name, name))).filter(tree, 0)


def joined(operator: str, parts: list[Filter]) -> Filter:
    flat = [own for part in parts for own in (part.parts if part.operator == operator else [part])]
    return flat[0] if len(flat) == 1 else Filter(operator=operator, parts=flat)


def _negated(where: Filter) -> Filter:
    parts = list(map(_negated, where.parts))
    return Filter(operator=_OPPOSITES[where.operator], parts=parts, column=where.column, values=where.values)


def _unreadable() -> InvalidArgument:
    return InvalidArgument(
        f"A filter compares columns with values, as in {_EXAMPLE}. It computes nothing, and does not compare two "
        "columns."
    )


class _Parser:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def filter(self, node: ast.expr, depth: int) -> Filter:
        if depth > 5 * MAX_NESTING:
            raise InvalidArgument(f"The filter is nested past the limit of {MAX_NESTING} levels.")
        match node:
            case ast.BoolOp(op=operator, values=parts):
                return joined(
                    "or" if isinstance(operator, ast.Or) else "and", [self.filter(p, depth + 1) for p in parts]
                )
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as sign, right=right):
                both = [self.filter(left, depth + 1), self.filter(right, depth + 1)]
                return joined("or" if isinstance(sign, ast.BitOr) else "and", both)
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=part):
                return _negated(self.filter(part, depth + 1))
            case ast.Call(func=ast.Name(id="missing"), args=[ast.Name(id=name)], keywords=[]):
                return Filter(operator="missing", column=self._lookup(name).name)
            case ast.Compare(left=first, ops=signs, comparators=others):
                return joined("and", list(map(self._comparison, [first, *others], signs, others)))
        raise _unreadable()

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Filter:
        operator = _OPERATORS.get(type(sign))
        if isinstance(left, ast.Name) and type(sign) in _LISTS and isinstance(right, ast.List | ast.Tuple | ast.Set):
            name, operator, values = left.id, _LISTS[type(sign)], right.elts
        elif isinstance(left, ast.Name) and operator:
            name, values = left.id, [right]
        elif isinstance(right, ast.Name) and operator:
            name, operator, values = right.id, _MIRRORED[operator], [left]
        else:
            raise _unreadable()
        column = self._lookup(name)
        return Filter(
            operator=operator, column=column.name, values=[_number(column, _constant(node)) for node in values]
        )


def _constant(node: ast.expr) -> str | float:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Constant(value=int(number) | float(number)) if abs(number) < _LARGEST:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))) if number < _LARGEST:
            return -number
    raise _unreadable()


def _number(column: Question.Column, value: str | float) -> float:
    """A value as a filter holds it."""
    if column.type == "levels":
        levels = [level.casefold() for level in column.levels]
        text = value.casefold() if isinstance(value, str) else str(value).casefold().removesuffix(".0")
        if text not in levels:
            raise InvalidArgument(
                f'"{column.name}" has no level {value!r:.100}. {choices(str(value)[:100], column.levels)}'
            )
        return levels.index(text)
    if column.type == "date":
        try:
            return (datetime.date.fromisoformat(value if isinstance(value, str) else "") - _EPOCH).days
        except ValueError:
            raise InvalidArgument(
                f"\"{column.name}\" is compared with {value!r:.100}; expected a date such as '2024-03-01'."
            ) from None
    if isinstance(value, str):
        raise InvalidArgument(
            f'"{column.name}" is compared with the text {value!r:.100}, but has no levels in the sites\' dictionaries.'
        )
    return value
