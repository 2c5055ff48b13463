"""Compares live objects with those that the shipped source builds, as far as the shipped functions reach."""

import ast
import enum
import functools
import io
import logging
import random
import sys
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from legation.shipping.code import mentioned_words, outer_names, same_body
from legation.shipping.definitions import assignments, closure, defaults, define_class, define_function
from legation.shipping.modules import is_own
from legation_shared.data.samples import to_array
from legation_shared.errors import SourceError
from legation_shared.experiments.messages import MAIN_MODULE
from legation_shared.experiments.tensors import is_tensor

_ABSENT: Any = object()
_ATOMS = (int, float, complex, bool, str, bytes, type(None))
# Their state is no part of the code.
_OPAQUE = (logging.Logger, io.IOBase, random.Random, np.random.RandomState, weakref.WeakKeyDictionary, weakref.WeakSet)
_ORIGIN_KEYS = ("__module__", "__qualname__", "__doc__", "__annotations__", "__annotate__", "__annotate_func__")
_LOOKUPS = {"getattr", "globals", "vars", "eval", "__dict__"}  # code with these can reach any name of a module


class Place(NamedTuple):
    """Where a value was found, for a message."""

    subject: str
    owner: str
    """The top-level name that holds it."""
    module: str
    """That name's module, or "" for the notebook or script."""

    def about(self, subject: str) -> "Place":
        return self._replace(subject=subject)

    def complaint(self) -> str:
        if self.module:
            since = f"the module {self.module} was imported"
            remedy = f"Reload {self.module} with importlib.reload, and run the cells that import from it again"
        else:
            since, remedy = f"{self.owner} was defined", f"Run the cell of {self.owner} again"
        return (
            f"{self.subject} has changed since {since}, so the sites would run other code than this process. "
            f"{remedy}. Only definitions travel: a value that is set later, or differs each time, belongs in params."
        )


Pair = tuple[Any, Any, Place]  # a live value, and the rebuilt one


class _Different(Exception):
    pass


class Comparison:
    def __init__(self, live: dict[str, dict[str, Any]], rebuilt: dict[str, ModuleType]) -> None:
        """Both are by module name. The main module's names are where the comparison starts."""
        self._live, self._rebuilt = live, rebuilt
        self._seen: dict[tuple[int, int], Pair] = {}  # it keeps them alive, so that no id is used again
        self._words: set[str] = set()
        self._compared_names: set[tuple[str, str]] = set()
        self._installed: dict[int, Any] = {}  # the modules and classes of installed packages that were met

    def difference(self) -> str | None:
        """A message on the first difference."""
        main = vars(self._rebuilt[MAIN_MODULE])
        pairs = deque(
            (value, main[name], _place_of(name, value))
            for name, value in self._live[MAIN_MODULE].items()
            if name in main
        )
        while pairs:
            pair = live, rebuilt, place = pairs.popleft()
            if live is rebuilt:
                if isinstance(live, type | ModuleType):
                    self._installed[id(live)] = live
            elif self._seen.setdefault((id(live), id(rebuilt)), pair) is pair:
                try:
                    pairs += self._parts(live, rebuilt, place)
                except _Different:
                    return place.complaint()
            if not pairs:
                pairs += self._names_in_modules()
        return next(self._patches(), None)

    def _names_in_modules(self) -> Iterator[Pair]:
        """The names in the user's modules that the code met so far could look up."""
        for module in self._live.keys() - {MAIN_MODULE}:
            live, rebuilt = self._live[module], vars(self._rebuilt[module])
            for name in sorted(live.keys() | rebuilt.keys()):
                reached = name in self._words or bool(self._words & _LOOKUPS)
                if (
                    reached
                    and not _is_dunder(name)
                    and name.isidentifier()
                    and (module, name) not in self._compared_names
                ):
                    self._compared_names.add((module, name))
                    place = Place(f'"{module}.{name}"', name, module)
                    if not isinstance(live.get(name), ModuleType) or name in rebuilt:  # else a submodule not shipped
                        yield live.get(name, _ABSENT), rebuilt.get(name, _ABSENT), place

    def _parts(self, live: Any, rebuilt: Any, place: Place) -> Iterator[Pair]:
        """Raises _Different, or yields the pairs that must be the same for these two to be."""
        if isinstance(live, PurePath) and isinstance(rebuilt, PurePath):
            _require(str(live) == str(rebuilt))
            return
        _require(live is not _ABSENT and rebuilt is not _ABSENT and type(live).__name__ == type(rebuilt).__name__)
        yield type(live), type(rebuilt), place
        if type(live) in _ATOMS:
            _require(repr(live) == repr(rebuilt) if isinstance(live, float | complex) else live == rebuilt)
        elif isinstance(live, ModuleType):
            _require(live.__name__ == rebuilt.__name__)
        elif isinstance(live, FunctionType):
            yield from self._function_parts(live, rebuilt, place)
        elif isinstance(live, type):
            yield from _class_parts(live, rebuilt, place)
        else:
            yield from _value_parts(live, rebuilt, place)

    def _function_parts(self, live: FunctionType, rebuilt: FunctionType, place: Place) -> Iterator[Pair]:
        is_library = live.__globals__ is rebuilt.__globals__
        _require(same_body(live, rebuilt))
        if not is_library:
            self._words |= mentioned_words(live)
            yield from _default_parts(live, rebuilt, place)
        yield (live.__defaults__, live.__kwdefaults__), (rebuilt.__defaults__, rebuilt.__kwdefaults__), place
        yield from _attribute_parts(vars(live), vars(rebuilt), place, live.__name__)
        live_cells, rebuilt_cells = closure(live), closure(rebuilt)
        for name in live_cells if is_library else outer_names(live):
            if name in live_cells:
                at = place if name == "__class__" else place.about(f'The variable "{name}" behind {place.owner}')
                yield live_cells[name], rebuilt_cells.get(name, rebuilt.__globals__.get(name, _ABSENT)), at
            elif name in live.__globals__ and not _is_dunder(name):
                module = live.__globals__.get("__name__", "")
                at = Place(f'"{name}"', name, module if module in self._live else "")
                yield live.__globals__[name], rebuilt.__globals__.get(name, _ABSENT), at

    def _patches(self) -> Iterator[str]:
        """Messages on the user's functions that have been put into installed packages, which would not travel."""
        holders = [*self._installed.values(), *(sys.modules[word] for word in self._words & sys.modules.keys())]
        met = set(map(id, holders))
        for holder in holders:
            name = getattr(holder, "__module__" if isinstance(holder, type) else "__name__", "")
            if self._is_users(name):
                continue
            attributes = dict(getattr(holder, "__dict__", {}))
            for key in attributes if isinstance(holder, type) else self._words & attributes.keys():
                if self._is_live_function(attributes[key]):
                    yield (
                        f'"{holder.__name__}.{key}" has been replaced by a function of yours, which does not travel. '
                        "Replace it inside the task, or use a subclass."
                    )
            bases = holder.__mro__ if isinstance(holder, type) else ()
            for inner in (*bases, *(attributes[key] for key in self._words & attributes.keys())):
                if issubclass(type(inner), type | ModuleType) and id(inner) not in met:
                    met.add(id(inner))
                    holders.append(inner)

    def _is_users(self, module: Any) -> bool:
        return isinstance(module, str) and (module in ("__main__", *self._live) or _is_own(module))

    def _is_live_function(self, value: Any) -> bool:
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if type(function) is not FunctionType:
            return False
        is_rebuilt = any(function.__globals__ is vars(module) for module in self._rebuilt.values())
        return not is_rebuilt and self._is_users(function.__globals__.get("__name__"))


@functools.cache
def _is_own(module: str) -> bool:
    return module in sys.modules and is_own(module)


def _place_of(name: str, value: Any) -> Place:
    module = getattr(value, "__module__", None) if isinstance(value, type | FunctionType) else None
    is_imported = module and module != "__main__" and "<locals>" not in value.__qualname__
    return Place(f"The definition of {name}", name, str(module) if is_imported else "")


def _require(holds: object) -> None:
    if not holds:
        raise _Different


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _default_parts(live: FunctionType, rebuilt: FunctionType, place: Place) -> Iterator[Pair]:
    """Each default under the text that it is written as."""
    if rebuilt.__defaults__ or rebuilt.__kwdefaults__:
        with suppress(SourceError):
            node = define_function(rebuilt).node
            for (_, written, then), (_, _, now) in zip(defaults(live, node), defaults(rebuilt, node), strict=False):
                yield then, now, place.about(f'"{ast.unparse(written)}"')


def _class_parts(live: type, rebuilt: type, place: Place) -> Iterator[Pair]:
    _require(live.__name__ == rebuilt.__name__)
    yield live.__bases__, rebuilt.__bases__, place.about(f"A base of {live.__name__}")
    if isinstance(live, enum.EnumType) and isinstance(rebuilt, enum.EnumType):
        yield dict(live.__members__), dict(rebuilt.__members__), place
    written = {}
    with suppress(SourceError):
        written = assignments(define_class(rebuilt, vars(sys.modules[rebuilt.__module__])).node)
    for then, now, at in _attribute_parts(vars(live), vars(rebuilt), place, live.__name__):
        expression = written.get(at.subject.strip('"').rpartition(".")[2])
        yield then, now, at.about(f'"{expression.id}"') if isinstance(expression, ast.Name) else at


def _attribute_parts(live: Mapping[str, Any], rebuilt: Mapping[str, Any], place: Place, holder: str) -> Iterator[Pair]:
    """Leaves out what Python and libraries keep for themselves: dunder and sunder names that hold no code."""
    for name in sorted(live.keys() | rebuilt.keys()):
        then, now = live.get(name, _ABSENT), rebuilt.get(name, _ABSENT)
        is_code = any(callable(value) or isinstance(value, classmethod | property) for value in (then, now))
        is_reserved = len(name) > 2 and name[0] == name[-1] == "_"
        if name not in _ORIGIN_KEYS and (is_code or not is_reserved):
            yield then, now, place if name == "__wrapped__" else place.about(f'"{holder}.{name}"')


def _value_parts(live: Any, rebuilt: Any, place: Place) -> Iterator[Pair]:
    if isinstance(live, _OPAQUE) or type(live).__name__ == "Generator":
        yield _chosen_seed(live), _chosen_seed(rebuilt), place
    elif type(live) in (list, tuple):
        _require(len(live) == len(rebuilt))
        yield from ((then, now, place) for then, now in zip(live, rebuilt, strict=True))
    elif type(live) is dict:
        items = (
            [item for item in d.items() if not (type(item[0]) is str and item[0] in _ORIGIN_KEYS)]
            for d in (live, rebuilt)
        )
        yield next(items), next(items), place
    elif isinstance(live, set | frozenset):
        yield sorted(live, key=_order), sorted(rebuilt, key=_order), place
    elif isinstance(live, enum.Enum):
        yield live.value, rebuilt.value, place
    elif isinstance(live, property):
        yield (live.fget, live.fset, live.fdel), (rebuilt.fget, rebuilt.fset, rebuilt.fdel), place
    elif isinstance(live, staticmethod | classmethod):
        yield live.__func__, rebuilt.__func__, place
    else:
        yield _state(live), _state(rebuilt), place


def _chosen_seed(generator: Any) -> int | None:
    """That of a NumPy generator, unless it was left to chance."""
    entropy = getattr(getattr(getattr(generator, "bit_generator", None), "seed_seq", None), "entropy", None)
    return entropy if isinstance(entropy, int) and entropy < 2**64 else None


def _order(item: Any) -> str:
    return (
        repr(item) if isinstance(item, (*_ATOMS, tuple)) else str(getattr(item, "__name__", getattr(item, "name", "")))
    )


def _state(value: Any) -> Any:
    """What pickle would keep of it or, where that is nothing, its attributes."""
    if is_tensor(value):
        return to_array(value) if value.device.type == "cpu" and not value.is_sparse else tuple(value.shape)
    with suppress(Exception):
        reduced = value.__reduce_ex__(4)
        if not isinstance(reduced, str):
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return dict(getattr(value, "__dict__", {}))
