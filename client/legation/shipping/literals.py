"""Plain constants, and simple objects made of them, as source text."""

import argparse
import dataclasses
import datetime
import enum
import functools
import inspect
import keyword
import logging
import math
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

MAX_ARRAY = 64  # numbers; anything larger is data, not a constant
_MAX_DEPTH = 32  # so that a value which holds itself comes to an end


def literal(value: Any, need: Callable[[str], str], other: Callable[[Any], str], depth: int = 0) -> str:
    """Spells a value as source. `need` imports a module and returns its name. `other` spells the rest, or raises."""

    def inner(item: Any) -> str:
        return literal(item, need, other, depth + 1)

    kind = type(value)
    torch = sys.modules.get("torch")
    if depth > _MAX_DEPTH:
        return other(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind in (int, float, bool, str, bytes, range, type(None)):
        return repr(value)
    if kind is complex:
        return f"complex({inner(value.real)}, {inner(value.imag)})"
    if kind is slice:
        return f"slice{inner((value.start, value.stop, value.step))}"
    if kind is list:
        return f"[{', '.join(map(inner, value))}]"
    if kind is tuple:
        return f"({', '.join(map(inner, value))}{',' if len(value) == 1 else ''})"
    if kind is dict:
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if kind in (set, frozenset):
        return f"{kind.__name__}([{', '.join(sorted(map(inner, value)))}])"
    if kind in (datetime.date, datetime.timedelta) or (kind is datetime.datetime and not value.tzinfo):
        return need("datetime") + repr(value).removeprefix("datetime")
    if isinstance(value, PurePath):
        return f"{need('pathlib')}.Path({str(value)!r})"
    if isinstance(value, re.Pattern):
        return f"{need('re')}.compile({value.pattern!r}, {value.flags})"
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return f'{need("numpy")}.dtype("{value}")'
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return f'{need("numpy")}.dtype("{value.dtype}").type({inner(value.item())})'
    if kind is np.ndarray and value.dtype.kind in "biufc" and 0 < value.size <= MAX_ARRAY:
        return f'{need("numpy")}.array({inner(value.tolist())}, "{value.dtype}")'
    if torch and kind is torch.dtype:
        return need("torch") + str(value).removeprefix("torch")
    if torch and kind is torch.device:
        return f'{need("torch")}.device("{value}")'
    return _built(value, need, other, inner)


def is_plain_namedtuple(value: Any) -> bool:
    """Whether it is a class that `collections.namedtuple` made, which has no source."""
    if not isinstance(value, type) or value.__bases__ != (tuple,):
        return False
    return hasattr(value, "_field_defaults") and not inspect.get_annotations(value)


def _built(value: Any, need: Callable[[str], str], other: Callable[[Any], str], inner: Callable[[Any], str]) -> str:
    """An object that a call builds from plain values."""

    def call(function: str, arguments: Iterable[Any], keywords: dict[str, Any]) -> str:
        texts = list(map(inner, arguments))
        for name, item in keywords.items():
            is_plain = name.isidentifier() and not keyword.iskeyword(name)
            texts.append(f"{name}={inner(item)}" if is_plain else f"**{inner({name: item})}")
        return f"{function}({', '.join(texts)})"

    kind = type(value)
    if kind is functools.partial:
        return call(f"{need('functools')}.partial", [value.func, *value.args], value.keywords)
    if isinstance(value, logging.Logger):
        return call(f"{need('logging')}.getLogger", [value.name], {})
    if is_plain_namedtuple(value):
        defaults = list(value._field_defaults.values()) or None
        return call(f"{need('collections')}.namedtuple", [value.__name__, value._fields], {"defaults": defaults})
    if isinstance(value, enum.Enum):
        return call(other(kind), [value.value], {})
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return call(other(kind), [], value._asdict())
    if kind in (argparse.Namespace, types.SimpleNamespace):
        return call(f"{need(kind.__module__)}.{kind.__name__}", [], vars(value))
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.init}
        if fields.keys() == inspect.signature(kind).parameters.keys():
            return call(other(kind), [], fields)
    return other(value)
