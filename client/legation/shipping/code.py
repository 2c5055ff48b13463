"""Tells whether two functions have the same body, and which names a body uses."""

import ast
import dis
import linecache
from importlib.machinery import SourceFileLoader
from types import FunctionType

from legation.shipping.compiled import essence, is_compiled_from, nested
from legation.shipping.definitions import define_function, text_around
from legation_shared.errors import SourceError


def same_body(live: FunctionType, rebuilt: FunctionType) -> bool:
    if essence(live.__code__) == essence(rebuilt.__code__):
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
    return is_cell or is_rewritten or is_compiled_from(function.__code__, text_around(function))


def outer_names(function: FunctionType) -> list[str]:
    """The globals, and the variables of enclosing functions, that it reads."""
    steps = (step for code in nested(function.__code__) for step in dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted(name for name in names | set(function.__code__.co_freevars) if name.isidentifier())


def mentioned_words(function: FunctionType) -> set[str]:
    """Every name and text in it, any of which it might look up in a module."""
    words: set[str] = set()
    for code in nested(function.__code__):
        words.update(code.co_names, (item for item in code.co_consts if isinstance(item, str)))
    return words
