"""Plain constants as source text."""

import datetime
import math
import re
import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

MAX_ARRAY = 64  # numbers; anything larger is data, not a constant


def literal(value: Any, need: Callable[[str], str], other: Callable[[Any], str], depth: int = 0) -> str:
    """`need` imports a module and returns its name. `other` spells what is not plain, or raises."""

    def inner(item: Any) -> str:
        return literal(item, need, other, depth + 1)

    kind, torch = type(value), sys.modules.get("torch")
    if depth > 32:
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
        return f"({', '.join(map(inner, value))}{',' * (len(value) == 1)})"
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
    return other(value)
