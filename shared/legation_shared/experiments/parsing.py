"""Checks plain values against the types of a dataclass."""

from functools import cache
from typing import Any, TypeVar

import pydantic

from legation_shared.config import explain
from legation_shared.errors import InvalidArgument

T = TypeVar("T")
_adapter = cache(pydantic.TypeAdapter)


def parse(kind: type[T], fields: Any) -> T:
    try:
        parsed: T = _adapter(kind).validate_python(fields)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise InvalidArgument(explain(error)[:1000]) from None
    return parsed
