"""Numbers as a file spells them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legation_envoy.readers.tables.sheets import Cells, as_numpy, matching
from legation_shared.errors import ConfigError

_SPACES = "[ \u00a0\u202f\u2009]"
_THOUSANDS = {"": "", ".": r"\.", ",": ",", " ": _SPACES, "'": "['’]"}
_FIRST_LOOK = 1000  # cells


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str | None = None
    """ "" says that there is no such mark, and None leaves that open."""

    @staticmethod
    def of(decimal: str | None, thousands: str | None) -> "Notation":
        decimal = decimal or ("," if thousands == "." else ".")
        if decimal not in (".", ",") or thousands not in (None, *_THOUSANDS) or decimal == thousands:
            raise ConfigError(
                f'decimal is {decimal!r} and thousands {thousands!r}; expected "." or "," for decimal, and for '
                'thousands the other, " ", "\'", or "" for none.'
            )
        return Notation(decimal, thousands)

    def numbers(self, cells: Cells, unit: str = "") -> Any:
        """float64, with NaN for a cell that is empty or no number. True and false count as 1 and 0."""
        if not cells.is_text:
            exact = cells.array.cast(pa.string()) if pa.types.is_decimal(cells.array.type) else cells.array
            return _floats(exact)
        values = self._quickly(cells)
        if values is None:
            values = _floats(self.plain(cells.texts, unit))
        return values if cells.numbers is None else np.where(np.isnan(cells.numbers), values, cells.numbers)

    def _quickly(self, cells: Cells) -> Any:
        """The numbers, if Arrow can read them all without a pattern being matched first. Otherwise None."""
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid):
                return _floats(cells.array)
        texts = _null_where(cells.texts, pc.is_in(cells.texts, pa.array(["", "NA", "NULL", "."])))
        if self.decimal == ",":
            if pc.any(pc.match_substring(texts, ".")).as_py():
                return None
            texts = pc.replace_substring(texts, ",", ".")
        with suppress(pa.ArrowInvalid):
            return _floats(texts)
        return None

    def plain(self, texts: Any, unit: str = "") -> Any:
        """The texts as Python would write them, and null for those that are no number."""
        if unit:
            texts = without_unit(texts, unit)
        for word, digit in (("true", "1"), ("false", "0")):
            texts = pc.if_else(pc.equal(pc.ascii_lower(texts), word), digit, texts)
        texts = _null_where(texts, ~matching(texts, self._pattern()))
        if self.thousands:
            texts = pc.replace_substring_regex(texts, _THOUSANDS[self.thousands], "")
        return pc.replace_substring(pc.replace_substring(texts, ",", "."), "−", "-")

    def _pattern(self) -> str:
        mark, point = _THOUSANDS[self.thousands or ""], re.escape(self.decimal)
        # In India, groups of two come before the last three digits.
        whole = rf"\d+|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}" if mark else r"\d+"
        return rf"[-+−]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?"

    def marked(self, cells: Cells) -> tuple[str | None, bool]:
        """Returns a cell such as 1.250, whose mark could be for thousands, or else whether any shows decimals."""
        point = re.escape(self.decimal)
        for rows in (slice(_FIRST_LOOK), slice(None)):
            texts = Cells(cells.array[rows]).texts
            written = as_numpy(pc.match_substring(texts, self.decimal))
            if cells.numbers is not None:
                written = written & np.isnan(cells.numbers[rows])
            texts = texts.filter(written)
            texts = texts.filter(matching(texts, rf"[-+−]?\d*{point}\d+"))
            if not matching(texts, rf"[-+−]?[1-9]\d{{0,2}}{point}\d{{3}}").all():
                return None, True
        return (texts[0].as_py() if len(texts) else None), False

    def suggests_thousands(self, cells: Cells, separator: str) -> bool:
        """Whether a column whose every mark could be for thousands gives reason to think so."""
        if separator == (";" if self.decimal == "." else ","):  # those who write it have the other decimal mark
            return True
        # What writes 980 for 980.0 would write 1.25 for 1.250.
        return bool(matching(cells.texts, r"[-+−]?[1-9]\d*").any() and matching(cells.texts, r".*[.,]\d\d0").any())


def without_unit(texts: Any, unit: str) -> Any:
    affix = re.escape(unit)
    return pc.replace_substring_regex(texts, f"^{affix}{_SPACES}?|{_SPACES}?{affix}$", "")


def _null_where(texts: Any, mask: Any) -> Any:
    return pc.if_else(mask, pa.scalar(None, pa.string()), texts)


def _floats(array: Any) -> Any:
    """Converts to float64 chunk by chunk, so that each is copied while it is still in a core's cache."""
    values = np.empty(len(array))
    start = 0
    for chunk in getattr(array, "chunks", [array]):
        values[start : start + len(chunk)] = as_numpy(chunk.cast(pa.float64(), safe=False))
        start += len(chunk)
    return values
