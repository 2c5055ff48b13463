"""Guesses what one column of a table holds, and writes that as an entry of its dictionary."""

import datetime
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from legation_envoy.readers.labels import folded, misspellings
from legation_envoy.readers.tables.contents import FLOAT32_WHOLE
from legation_envoy.readers.tables.conversion import LIKELY_MISSING, NO_VALUE, NUMBER_LIKE
from legation_envoy.readers.tables.dates import parse_date, without_times
from legation_envoy.readers.tables.dictionary import ISO_DATE, SERIAL_DATE
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.sheets import Cells, distinct, matching
from legation_envoy.setup.questions import Question, Questions

MOST_LEVELS = 20
_ID_WORDS = "id|ids|pid|uid|uuid|mrn|nr|ssn|key|pseudonym|name|surname|vorname|nachname"
_ID_ENDINGS = r"(patient|patienten|pat|subject|subj|case|fall|record|visit|study|sample)(id|nr|no|nummer|number)"
_DATE_WORDS = r"date|datum|dob|birth|day|dt\b|_at$|_on$|geb"
_DAY_FIRST = ("%d.%m.%Y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d/%m/%y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_YEAR_FIRST = ("%y-%m-%d", "%y/%m/%d")
_CLEAR_DATES = (
    *(ISO_DATE, "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d. %m. %Y"),
)
_DATES = (*_CLEAR_DATES, *_DAY_FIRST, *_MONTH_FIRST, *_YEAR_FIRST)
_WORDS_FOR_NO = ("no", "n", "nein", "non", "nee", "nej", "nei", "não", "nie")
_LONGEST_LEVEL = 60  # characters
_CODES_FOR_MISSING = (-9999, -999, -99, -9, -1, 99, 999, 9999, 99999)
_WITH_UNIT = r"([$€£¥]) ?[-+]?\d[\d.,' ]*|[-+]?\d[\d.,'\s]*?\s?([%$€£¥]|kg|cm|mm|mg|ml|mmHg|EUR|USD|CHF|years)"


class Entry(NamedTuple):
    keys: dict[str, Any]
    note: str = ""
    has_gaps: bool = False
    is_large: bool = False
    """Whether it has whole numbers that float32 would round."""


class ColumnDraft:
    def __init__(self, name: str, cells: Cells, questions: Questions) -> None:
        self.name, self._cells, self._questions = name, cells, questions
        texts, which = distinct(cells.texts)
        found = pa.array(texts, pa.string())
        is_gap = matching(found, LIKELY_MISSING) | np.isin(np.array(texts, object), NO_VALUE)
        self._counts = dict(zip(texts, np.bincount(which, minlength=len(texts)).tolist(), strict=True))
        self._gaps = [text for text, gap in zip(texts, is_gap, strict=True) if gap]
        self._texts = found.filter(~is_gap)
        self._filled = cells.take(np.flatnonzero(~is_gap[which]))
        self._rows = len(self._filled.array)
        self.different = len(self._texts)
        self.unit = self._unit()

    def _unit(self) -> str:
        """The unit that stands with every number, or "" if there is none."""
        found = [re.fullmatch(_WITH_UNIT, text) for text in self._texts[:200].to_pylist()]
        units = {match and (match[1] or match[2]) for match in found}
        if len(units) != 1:
            return ""
        return units.pop() or ""

    def written_numbers(self) -> Any:
        """Its different texts that could be numbers, and whose marks therefore tell how numbers are written."""
        if self._cells.typed or is_named_as_id(self.name):
            return self._texts[:0]
        cells = self._filled
        texts = cells.texts if cells.numbers is None else cells.texts.filter(np.isnan(cells.numbers))
        could_be = matching(texts, NUMBER_LIKE) | bool(self.unit)
        return texts.filter(could_be).unique() if 2 * could_be.sum() > len(texts) else self._texts[:0]

    def entry(self, notation: Notation, is_target: bool) -> Entry:
        if not self._rows:
            return Entry(self._missing(), "is empty", has_gaps=True)
        if not is_target and is_named_as_id(self.name) and not self._is_a_flag():
            return Entry({"type": "id"})
        if not is_target and (date := self._date()):
            return date
        if not (pa.types.is_temporal(self._cells.array.type) or self._is_padded_code()):
            numbers = notation.numbers(self._filled, self.unit)
            if 2 * np.isfinite(numbers).sum() > self._rows:
                return self._number(numbers, is_target)
        return self._words(is_target)

    def _is_a_flag(self) -> bool:
        return bool(matching(self._texts, "0|1|true|false|yes|no").all())

    def _is_padded_code(self) -> bool:
        """Whether it holds digits whose leading zeros matter, as those of a postcode do."""
        return bool(matching(self._texts, r"0\d+").any() and matching(self._texts, r"\d{3,}").all())

    def _missing(self, *more: str) -> dict[str, Any]:
        codes = [*(text for text in self._gaps if text not in NO_VALUE), *more]
        return {"missing": codes} if codes else {}

    def _date(self) -> Entry | None:
        texts = without_times(self._texts).unique().to_pylist()
        is_named = re.search(_DATE_WORDS, self.name.lower())
        if re.search("date|datum|dob", self.name.lower()) and matching(self._texts, r"[1-5]\d{4}([.,]\d+)?").all():
            return Entry({"date": SERIAL_DATE, **self._missing()}, "days as Excel counts them", bool(self._gaps))
        patterns = [pattern for pattern in _DATES if _share_of_dates(texts[:50], pattern) > 0.5]
        if patterns == ["%Y%m%d"] and not (
            is_named or all(re.match("19|20", text) and parse_date(text, patterns[0]) for text in texts)
        ):
            return None
        shares = {pattern: _share_of_dates(texts, pattern) for pattern in patterns}
        if not (best := [pattern for pattern in patterns if shares[pattern] == max(shares.values())]):
            return None
        pattern = self._choose(best, texts)
        keys: dict[str, Any] = {"date": pattern, **self._missing()}
        if "%y" not in pattern:
            return Entry(keys, has_gaps=bool(self._gaps))
        year = datetime.date.today().year
        keys["range"] = [f"{year - 99}-01-01", f"{year}-12-31"]
        return Entry(keys, "its years have two digits, and count as within this range", bool(self._gaps))

    def _choose(self, patterns: list[str], texts: list[str]) -> str:
        """One of the formats that fit equally well."""
        example = next((text for text in texts if len({parse_date(text, p) for p in patterns}) > 1), None)
        if example is None:
            return patterns[0]
        by_first = {{"d": "day", "m": "month"}.get(pattern[1], "year"): pattern for pattern in reversed(patterns)}
        question = f'"{self.name}" has dates such as {example!r}. What comes first in them?'
        answer = self._questions.ask(Question("first", question, sorted(by_first)))
        return by_first.get(answer, patterns[0])

    def _number(self, numbers: Any, is_target: bool) -> Entry:
        present = np.unique(numbers[np.isfinite(numbers)])
        is_whole = bool((present == np.rint(present)).all())
        if is_whole and not is_target and self._could_be_ids(present):
            return Entry({"type": "id"}, "looks like an id")
        codes = _codes_for_missing(present)
        keys = ({"unit": self.unit} if self.unit else {}) | self._missing(*(str(int(code)) for code in codes))
        has_gaps = bool(self._gaps or codes)
        present = np.setdiff1d(present, codes)
        if is_target and is_whole and self._could_be_classes(present):
            return Entry({"levels": list(map(int, present))} | keys, "labels count from 0 in this order", has_gaps)
        words = self._filled.texts.filter(~np.isfinite(numbers)).unique().to_pylist()
        if words:
            question = (
                f'"{self.name}" holds numbers, but also {words[:5]!r:.200}. Are those cells missing, or is it text?'
            )
            if self._questions.ask(Question("mixed", question, ("missing", "text"))) == "text":
                return Entry({"type": "text"})
            return Entry(keys | {"missing": keys.get("missing", []) + words}, has_gaps=True)
        note = "confirm that these stand for gaps" if codes else ""
        if not codes and not is_target and present.tolist() == [1, 2]:
            note = "if these are codes, give their levels, as in levels: {1: F, 2: M}"
        return Entry(keys, note, has_gaps, is_large=is_whole and abs(present).max() > FLOAT32_WHOLE)

    def _could_be_ids(self, present: Any) -> bool:
        """Whether its whole numbers count the rows, or are too long to be measurements."""
        all_differ = len(present) == self._rows
        is_count = len(present) >= 10 and all_differ and (np.diff(present) == 1).all() and present[0] in (0, 1)
        return bool(is_count or present[-1] >= 2**53 or (all_differ and _have_one_length(present)))

    def _could_be_classes(self, present: Any) -> bool:
        """Whether its whole numbers are a few single digits, written plainly."""
        return bool(len(present) <= 10 and abs(present).max() < 10 and matching(self._texts, r"-?\d+([.,]0+)?").all())

    def _words(self, is_target: bool) -> Entry:
        # Among words, "none" and "unknown" are answers.
        answers = [text for text in self._gaps if text.isalpha() and folded(text) not in ("null", "na", "nan")]
        if {"+", "-"} <= self._counts.keys():
            answers.append("-")
        self._gaps = [text for text in self._gaps if text not in answers]
        counts = {text: count for text, count in self._counts.items() if text not in self._gaps}
        spellings = {folded(text): text for text, _ in reversed(Counter(counts).most_common())}
        is_few = (
            len(spellings) <= min(MOST_LEVELS, sum(counts.values()) - 1) and max(map(len, counts)) <= _LONGEST_LEVEL
        )
        if not (is_few or is_target):
            is_code = matching(self._texts, r"[\w.-]*\d[\w.-]*").all() and len(counts) == self._rows > 2
            return Entry({"type": "id"}, "looks like an id") if is_code else Entry({"type": "text", **self._missing()})
        order = sorted(spellings)
        if len(order) == 2 and order[1] in _WORDS_FOR_NO:  # of two levels, the second is the event
            order.reverse()
        levels: Any = [spellings[key] for key in order]
        if slips := misspellings(counts):
            slip, meant = next(iter(slips.items()))
            question = f'"{self.name}" has {slip!r} beside {meant!r}. Are such values misspelt, or levels of their own?'
            if self._questions.ask(Question("similar", question, ("misspelt", "levels"))) == "misspelt":
                levels = {level: spellings[folded(slips.get(level, level))] for level in levels}
        return Entry({"levels": levels, **self._missing()}, has_gaps=bool(self._gaps))


def is_named_as_id(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words in (["patient"], ["subject"], ["participant"]) or re.fullmatch(_ID_ENDINGS, "".join(words[-2:])):
        return True
    return bool(words and re.fullmatch(_ID_WORDS, words[-1])) or words[:1] == ["id"]


def _share_of_dates(texts: list[str], pattern: str) -> float:
    return sum(parse_date(text, pattern) is not None for text in texts) / len(texts)


def _have_one_length(numbers: Any) -> bool:
    """Whether all have as many digits, and too many for a measurement."""
    return bool(numbers[0] >= 10**7 and len(str(int(numbers[0]))) == len(str(int(numbers[-1]))))


def _codes_for_missing(present: Any) -> list[float]:
    """The usual codes, such as -99, that lie far from all other values."""
    others = np.setdiff1d(present, _CODES_FOR_MISSING)
    if len(others) < 2:
        return []
    codes = np.intersect1d(present, _CODES_FOR_MISSING)
    below = (codes < 0) & (others[0] >= 0) & (others[0] - codes > 2)
    return list(codes[below | (codes > 3 * abs(others).max())])
