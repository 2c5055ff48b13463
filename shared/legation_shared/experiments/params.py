"""Which params go to which function."""

import inspect
from collections.abc import Callable
from typing import Any


def params_for(function: Callable[..., Any], params: dict[str, Any]) -> dict[str, Any]:
    """Those that it names, or all if it takes **kwargs."""
    if not params:
        return params
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in params.items() if takes_any or name in parameters}
