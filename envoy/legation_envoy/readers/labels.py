"""Which number stands for which class."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from legation_shared.data.vocabularies import Vocabulary, line_for
from legation_shared.errors import ConfigError

_MOST_COMPARED = 300  # classes
_TIMES_RARER = 50  # than the name that was meant, for a slip of the pen
_LEAST_LIKENESS = 0.88  # as difflib measures it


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
            self.vocabulary = Vocabulary([], False, line_for("classes", sorted(found, key=int)))
            return
        self.names = list({folded(name): name for name in found}.values()) if given is None else _names(given)
        self._numbers = {folded(name): number for number, name in enumerate(self.names)}
        if len(self._numbers) < len(self.names):
            raise ConfigError(f"classes names a class twice: {self.names}.")
        if unknown := [name for name in found if folded(name) not in self._numbers]:
            raise ConfigError(
                f"The data has {unknown[:10]}, which classes does not list. Add them at the end, at every site."
            )
        self.vocabulary = Vocabulary(list(self._numbers), given is not None, line_for("classes", self.names))

    def number(self, name: str) -> int:
        return int(name) if self.names is None else self._numbers[folded(name)]


def _names(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))


def doubtful_classes(counts: Mapping[str, int]) -> dict[str, str]:
    """The names that are likely to be a gap or a slip of the pen, each with the reason."""
    doubts = {name: "that looks like a gap" for name in counts if re.fullmatch(r"null|\\n|[.?]", folded(name))}
    return doubts | {name: f'that looks like "{meant}" misspelt' for name, meant in misspellings(counts).items()}


def misspellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each rare name that is nearly a more common one, that other. "Type 1" is not nearly "type 2"."""
    totals = Counter[str]()
    for name, count in counts.items():
        totals[folded(name)] += count
    spelling = {folded(name): name for name in reversed(list(counts))}
    ranked = [key for key, _ in totals.most_common(_MOST_COMPARED)]
    meant = {}
    for at, key in enumerate(ranked):
        commoner = [other for other in ranked[:at] if totals[key] <= max(1, totals[other] // _TIMES_RARER)]
        commoner = [other for other in commoner if other not in meant]
        if (bare := key.rstrip(".,;:!")) != key and bare in totals:
            meant[key] = spelling[bare]
        alike = [other for other in commoner if _short_parts(other) == _short_parts(key)]
        if closest := difflib.get_close_matches(key, alike, n=1, cutoff=_LEAST_LIKENESS):
            meant[key] = spelling[closest[0]]
    return {name: meant[folded(name)] for name in counts if folded(name) in meant}


def _short_parts(name: str) -> list[str]:
    """Its numbers, signs and short words, in which one character changes the meaning."""
    return [part for part in re.findall(r"[^\W\d_]+|\d+|[-+<>]", name) if len(part) < 4 or part.isdigit()]
