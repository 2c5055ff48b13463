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
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from legation.shipping.code import mentioned_words, outer_names, same_body
from legation.shipping.definitions import assignments, closure, defaults, define_class, define_function, is_dunder
from legation.shipping.modules import is_own
from legation.shipping.uses import ANY_NAME, Uses
from legation_shared.data.samples import to_array
from legation_shared.errors import SourceError
from legation_shared.experiments.job import MAIN_MODULE
from legation_shared.experiments.tensors import is_tensor

_ABSENT: Any = object()
_ATOMS = (int, float, complex, bool, str, bytes, type(None))
_OPAQUE = (logging.Logger, io.IOBase, weakref.WeakKeyDictionary, weakref.WeakSet)  # their state is no part of the code
_ORIGIN_KEYS = ("__module__", "__qualname__", "__doc__", "__annotations__", "__annotate__", "__annotate_func__")
_FIELD_KEYS = ("__pydantic_fields__", "model_fields")  # where pydantic keeps a class's defaults


class Place(NamedTuple):
    """Where a value was found, for a message."""

    subject: str
    owner: str
    """The top-level name that holds it."""
    module: str
    """That name's module, or "" for the notebook or script."""
    variable: str = ""
    """The global, or the attribute of a class, whose data it is."""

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
    def __init__(self, live: dict[str, dict[str, Any]], rebuilt: dict[str, ModuleType], words: set[str]) -> None:
        """Compares from the main module's names on. Both are by module name; `words` are all in the source."""
        self._live, self._rebuilt, self._source_words = live, rebuilt, words
        self._seen: dict[tuple[int, int], Pair] = {}  # it keeps them alive, so that no id is used again
        self._uses = Uses({name: module for name, module in rebuilt.items() if name != MAIN_MODULE})
        self._words: set[str] = set()  # those in the functions that were met
        self._compared_names: set[tuple[str, str]] = set()
        self._installed: dict[int, Any] = {}  # the modules and classes of installed packages that were met
        self._different: list[Place] = []
        self.generators: list[str] = []
        """A message for each random generator in another state, which is as it should be if it has no seed."""
        self._compare()

    def differences(self) -> list[str]:
        """A message for each. What the functions change themselves, such as a cache, does not count."""
        found = [place.complaint() for place in self._different if place.variable not in self._uses.written]
        return found + list(self._patches())

    def _compare(self) -> None:
        main, roots = vars(self._rebuilt[MAIN_MODULE]), self._live[MAIN_MODULE]
        names = [name for name in roots if name in main and not self._is_own_module(roots[name])]
        pairs = deque((roots[name], main[name], _place_of(name, roots[name])) for name in names)
        while pairs:
            pair = live, rebuilt, place = pairs.popleft()
            if live is rebuilt:
                if isinstance(live, type | ModuleType):
                    self._installed[id(live)] = live
            elif self._seen.setdefault((id(live), id(rebuilt)), pair) is pair:
                try:
                    pairs += list(self._parts(live, rebuilt, place))
                except _Different:
                    self._different.append(place)
            if not pairs:
                pairs += self._names_in_modules()

    def _is_own_module(self, value: Any) -> bool:
        """Whether it is one of the user's modules, whose names are compared as the functions look them up."""
        return isinstance(value, ModuleType) and value.__name__ in self._live

    def _names_in_modules(self) -> Iterator[Pair]:
        for module, wanted in sorted(self._uses.looked_up):
            live, rebuilt = self._live[module], vars(self._rebuilt[module])
            for name in sorted(live.keys() | rebuilt.keys()) if wanted == ANY_NAME else [wanted]:
                if (module, name) in self._compared_names:
                    continue
                self._compared_names.add((module, name))
                if name.isidentifier() and not is_dunder(name) and not isinstance(live.get(name), ModuleType):
                    place = Place(f'"{module}.{name}"', name, module, name)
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
            if self._is_own_module(live):  # held in some value, so there is no telling what is looked up
                self._uses.looked_up.add((live.__name__, ANY_NAME))
        elif isinstance(live, FunctionType):
            yield from self._function_parts(live, rebuilt, place._replace(variable=""))
        elif isinstance(live, type):
            yield from self._class_parts(live, rebuilt, place._replace(variable=""))
        elif isinstance(live, random.Random | np.random.RandomState):
            if repr(_generator_state(live)) != repr(_generator_state(rebuilt)):
                self.generators.append(place.complaint())
        else:
            yield from _value_parts(live, rebuilt, place)

    def _function_parts(self, live: Any, rebuilt: Any, place: Place) -> Iterator[Pair]:
        if getattr(live, "hooked", False) and not hasattr(rebuilt, "hooked"):  # by the first PyTorch optimiser made
            yield live.__wrapped__, rebuilt, place
            return
        _require(same_body(live, rebuilt))
        live_cells, rebuilt_cells = closure(live), closure(rebuilt)
        if live.__globals__ is rebuilt.__globals__:  # a wrapper that an installed decorator made
            for name in live_cells.keys() & rebuilt_cells.keys():
                yield *_settings(live_cells[name], rebuilt_cells[name]), place.about(f"A decorator of {place.owner}")
        else:
            self._words |= mentioned_words(live)
            self._uses.add(rebuilt)
            yield from _default_parts(live, rebuilt, place)
            yield from self._outer_parts(live, rebuilt, place)
        yield (live.__defaults__, live.__kwdefaults__), (rebuilt.__defaults__, rebuilt.__kwdefaults__), place
        yield from self._attribute_parts(vars(live), vars(rebuilt), place, live.__name__)

    def _outer_parts(self, live: FunctionType, rebuilt: FunctionType, place: Place) -> Iterator[Pair]:
        """The globals and enclosing variables that a function reads."""
        live_cells, rebuilt_names = closure(live), rebuilt.__globals__ | closure(rebuilt)
        module = live.__globals__.get("__name__", "")
        for name in outer_names(live):
            if name in live_cells:
                value, at = live_cells[name], place.about(f'The variable "{name}" behind {place.owner}')
            elif name in live.__globals__ and not is_dunder(name):
                value, at = live.__globals__[name], Place(f'"{name}"', name, module if module in self._live else "")
            else:
                continue
            if not self._is_own_module(value):
                yield value, rebuilt_names.get(name, _ABSENT), at._replace(variable=name)

    def _class_parts(self, live: type, rebuilt: type, place: Place) -> Iterator[Pair]:
        _require(live.__name__ == rebuilt.__name__)
        yield live.__bases__, rebuilt.__bases__, place.about(f"A base of {live.__name__}")
        if isinstance(live, enum.EnumType) and isinstance(rebuilt, enum.EnumType):
            yield dict(live.__members__), dict(rebuilt.__members__), place
        for key in _FIELD_KEYS:
            default = place.about(f"A default of {live.__name__}")
            yield _field_defaults(live, key), _field_defaults(rebuilt, key), default
        written = {}
        with suppress(SourceError):
            written = assignments(define_class(rebuilt, vars(sys.modules[rebuilt.__module__])).node)
        inherited = {id(value) for base in live.__mro__[1:] for value in list(vars(base).values()) if callable(value)}
        own = {name: value for name, value in vars(live).items() if name in vars(rebuilt) or id(value) not in inherited}
        for then, now, at in self._attribute_parts(own, dict(vars(rebuilt)), place, live.__name__):
            expression = written.get(at.variable)
            yield then, now, at.about(f'"{expression.id}"') if isinstance(expression, ast.Name) else at

    def _attribute_parts(
        self, live: dict[str, Any], rebuilt: dict[str, Any], place: Place, holder: str
    ) -> Iterator[Pair]:
        """The attributes that are code, settings or named in the source. Python and libraries own the rest."""
        for name in sorted(live.keys() | rebuilt.keys()):
            then, now = live.get(name, _ABSENT), rebuilt.get(name, _ABSENT)
            is_code = any(
                isinstance(value, FunctionType | classmethod | staticmethod | property) for value in (then, now)
            )
            is_named = name in self._source_words and not is_dunder(name)
            is_setting = not name.startswith("_") and isinstance(then, (*_ATOMS, tuple, list, dict, set, type))
            if name == "__wrapped__":
                yield then, now, place
            elif name not in (*_ORIGIN_KEYS, *_FIELD_KEYS) and (is_code or is_named or is_setting):
                yield then, now, place._replace(subject=f'"{holder}.{name}"', variable=name)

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
                if key not in self._uses.written and self._is_live_function(attributes[key]):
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


def _default_parts(live: FunctionType, rebuilt: FunctionType, place: Place) -> Iterator[Pair]:
    """Each default under the text that it is written as."""
    if rebuilt.__defaults__ or rebuilt.__kwdefaults__:
        with suppress(SourceError):
            node = define_function(rebuilt).node
            for (_, written, then), (_, _, now) in zip(defaults(live, node), defaults(rebuilt, node), strict=False):
                yield then, now, place.about(f'"{ast.unparse(written)}"')


def _settings(live: Any, rebuilt: Any) -> tuple[Any, Any]:
    """Of two values that a library holds, the parts that a user can have chosen. The rest may be its own state."""
    if isinstance(live, (*_ATOMS, tuple, dict, type, FunctionType)) or not hasattr(live, "__dict__"):
        return (live, rebuilt) if not isinstance(live, list | set) else (None, None)
    names = sorted(name for name in vars(live).keys() & getattr(rebuilt, "__dict__", {}).keys() if name[0] != "_")
    names = [name for name in names if isinstance(vars(rebuilt)[name], _ATOMS) or "dtype" in name]
    return [vars(live)[name] for name in names], [vars(rebuilt)[name] for name in names]


def _field_defaults(kind: type, key: str) -> list[Any]:
    fields = vars(kind).get(key)
    if type(fields) is not dict:
        return []
    return [(name, field.default, field.default_factory) for name, field in fields.items()]


def _generator_state(generator: Any) -> Any:
    return generator.getstate() if type(generator) is random.Random else getattr(generator, "get_state", tuple)()


def _value_parts(live: Any, rebuilt: Any, place: Place) -> Iterator[Pair]:
    if isinstance(live, _OPAQUE) or type(live).__name__ == "Generator":
        yield _chosen_seed(live), _chosen_seed(rebuilt), place
    elif type(live) in (list, tuple):
        _require(len(live) == len(rebuilt))
        yield from ((then, now, place) for then, now in zip(live, rebuilt, strict=True))
    elif type(live) is dict:
        yield _items_but_origin(live), _items_but_origin(rebuilt), place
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


def _items_but_origin(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [(key, value) for key, value in mapping.items() if not (type(key) is str and key in _ORIGIN_KEYS)]


def _chosen_seed(generator: Any) -> int | None:
    """The seed of a NumPy or PyTorch generator, unless it was left to chance."""
    if hasattr(generator, "initial_seed"):
        return int(generator.initial_seed())
    entropy = getattr(getattr(getattr(generator, "bit_generator", None), "seed_seq", None), "entropy", None)
    return entropy if isinstance(entropy, int) and entropy < 2**64 else None


def _order(item: Any) -> str:
    if isinstance(item, (*_ATOMS, tuple)):
        return repr(item)
    return str(getattr(item, "__name__", getattr(item, "name", "")))


def _state(value: Any) -> Any:
    """What pickle would keep of it or, where that is nothing, its attributes."""
    if is_tensor(value):
        return to_array(value) if value.device.type == "cpu" and not value.is_sparse else tuple(value.shape)
    with suppress(Exception):
        reduced = value.__reduce_ex__(4)
        if not isinstance(reduced, str):
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return dict(getattr(value, "__dict__", {}))
