"""Looks into compiled code."""

from collections.abc import Iterator
from types import CodeType
from typing import Any


def essence(code: CodeType) -> tuple[Any, ...]:
    """All of a code object but where it comes from."""
    constants = [essence(item) if isinstance(item, CodeType) else _constant(item) for item in code.co_consts]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames
    return code.co_code, code.co_exceptiontable, constants, code.co_names, code.co_freevars, arguments


def _constant(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def is_compiled_from(code: CodeType, text: str) -> bool:
    whole = compile(text, code.co_filename, "exec", dont_inherit=True)
    return essence(code) in (essence(other) for other in nested(whole) if other.co_name == code.co_name)
