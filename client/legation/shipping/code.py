"""Tells whether two functions have the same body, and which names a body uses."""

import ast
import dis
import linecache
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from legation.shipping.definitions import define_function, text_around
from legation_shared.errors import SourceError


def same_body(live: FunctionType, rebuilt: FunctionType) -> bool:
    if _essence(live.__code__) == _essence(rebuilt.__code__):
        return True
    try:  # one text compiles differently in a cell, in a file and inside a function
        texts = [ast.dump(define_function(function).node) for function in (live, rebuilt)]
    except SourceError:
        return False
    return texts[0] == texts[1] and _is_current(live)


def _is_current(function: FunctionType) -> bool:
    """Whether its file still holds the text that it was compiled from."""
    filename, loader = function.__code__.co_filename, function.__globals__.get("__loader__")
    is_cell = linecache.cache.get(filename, (0, 0))[1:2] == (None,)
    is_rewritten = loader is not None and type(loader) is not SourceFileLoader  # as by pytest or a type checker
    if is_cell or is_rewritten:
        return True
    compiled = compile(text_around(function), filename, "exec", dont_inherit=True)
    return _essence(function.__code__) in (
        _essence(code) for code in _nested(compiled) if code.co_name == function.__code__.co_name
    )


def _essence(code: CodeType) -> tuple[Any, ...]:
    """All of a code object but where it comes from."""
    constants = [_essence(item) if isinstance(item, CodeType) else _constant(item) for item in code.co_consts]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames
    return code.co_code, code.co_exceptiontable, constants, code.co_names, code.co_freevars, arguments


def _constant(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def outer_names(function: FunctionType) -> list[str]:
    """The globals, and the variables of enclosing functions, that it reads."""
    steps = (step for code in _nested(function.__code__) for step in dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted(name for name in names | set(function.__code__.co_freevars) if name.isidentifier())


def mentioned_words(function: FunctionType) -> set[str]:
    """Every name and text in it, any of which it might look up in a module."""
    words: set[str] = set()
    for code in _nested(function.__code__):
        words.update(code.co_names, (item for item in code.co_consts if isinstance(item, str)))
    return words
