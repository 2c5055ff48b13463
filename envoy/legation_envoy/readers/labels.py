"""Which number stands for which class."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from legation_envoy.readers.base import as_list
from legation_shared.data.vocabularies import Vocabulary
from legation_shared.errors import ConfigError


def folded(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


class Classes:
    """The classes given, or else those found, in alphabetical order. Letter case makes no difference.

    Names that are all whole numbers stand for themselves, so nothing is renumbered, unless two
    such as 07 and 007 would then be one class.
    """

    def __init__(self, found: Iterable[str], given: Sequence[Any] | None) -> None:
        found = sorted(set(found), key=lambda name: (folded(name), name))
        numbers = {int(name) for name in found if name.isascii() and name.isdigit() and len(name) < 19}
        if given is None and len(numbers) == len(found):
            self.names: list[str] | None = None
            self.vocabulary = Vocabulary([], written=False, shown=sorted(found, key=int))
            return
        self.names = list({folded(name): name for name in found}.values()) if given is None else as_list(given)
        self._numbers = {folded(name): number for number, name in enumerate(self.names)}
        if len(self._numbers) < len(self.names):
            raise ConfigError(f"classes names a class twice: {self.names}.")
        if unknown := [name for name in found if folded(name) not in self._numbers]:
            raise ConfigError(
                f"The data has {unknown[:10]}, which classes does not list. Add them at the end, at every site."
            )
        self.vocabulary = Vocabulary(list(self._numbers), written=given is not None, shown=self.names)

    def number(self, name: str) -> int:
        return int(name) if self.names is None else self._numbers[folded(name)]
