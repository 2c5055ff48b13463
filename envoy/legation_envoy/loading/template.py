"""Builds the descriptor that a config's `template` and `params` name."""

import importlib
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic

from legation_shared.config import explain
from legation_shared.errors import ConfigError, LegationError, choices


def blame(doing: str, error: BaseException) -> ConfigError:
    """One line on an exception in the site's own code, and where it was raised."""
    if isinstance(error, LegationError):
        return ConfigError(f"{doing} failed: {error}")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")]
    own = [frame for frame in frames[1:] if Path.cwd() in Path(frame.filename).parents] or frames[1:]
    own = [frame for frame in own if "site-packages" not in frame.filename] or own
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    hint = f" Relative paths start at {Path.cwd()}; check params." if missing else ""
    return ConfigError(f"{doing} raised {type(error).__name__}: {error}{where}.{hint}")


def find_template(template: str) -> Callable[..., Any]:
    module_name, _, name = template.replace(":", ".").rpartition(".")
    if not all(module_name.split(".")) or not name:
        raise ConfigError(f'The template is "{template}"; expected MODULE.CLASS, such as scans.Scans.')
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f'The template "{template}" needs a module "{module_name}", which is neither in {Path.cwd()} '
                "nor installed. Check the name."
            ) from None
        raise blame(f'Importing "{module_name}"', error) from error
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise ConfigError(f'The module "{module_name}" has no class "{name}". {choices(name, classes)}')
    return found


def arguments_for(build: Callable[..., Any], written: dict[str, Any], guessed: dict[str, Any]) -> dict[str, Any]:
    """Checks params against the signature. Annotations decide between a scalar's text and its guessed type."""
    signature = inspect.signature(build)
    with suppress(Exception):  # annotations that cannot be evaluated count as absent
        signature = inspect.signature(build, eval_str=True)
    parameters = {p.name: p for p in signature.parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for name in written:
        if name not in parameters and not takes_any:
            raise ConfigError(f'params has "{name}", which {build.__name__} does not take. {choices(name, parameters)}')
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in written:
            raise ConfigError(f'params lacks "{name}", which {build.__name__} needs. Add it.')
    return {
        name: _typed(name, parameters[name].annotation, text, guessed[name]) if name in parameters else guessed[name]
        for name, text in written.items()
    }


def _typed(name: str, annotation: Any, text: Any, guess: Any) -> Any:
    if guess is None or annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return guess
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        with suppress(pydantic.ValidationError):
            return adapter.validate_python(guess, strict=True)
        return adapter.validate_python(text)
    except pydantic.ValidationError as error:
        raise ConfigError(f"params.{name}: {explain(error)}") from None
    except pydantic.PydanticUserError:  # a type that pydantic does not know
        return guess
