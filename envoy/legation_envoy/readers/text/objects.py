"""JSON Lines: what the fields of all lines hold, and those of some lines as columns."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from legation_shared.data.samples import MAX_NESTING, Rows, normalise
from legation_shared.errors import ConfigError, InvalidArgument, SampleError

MAX_FIELDS = 1000
_MOST_FORMS = 10_000  # that are remembered, so that a line with the same keys and types is not noted again
_GAP = "NoneType"
_WORDS = {"str": "text", "int": "a number", "float": "a number", "long": "a number", "bool": "true or false"}
_decode = json.JSONDecoder().decode

Kinds = dict[str, dict[str, str]]
"""For each field and each type that it holds, the first place where it does. A field that is absent holds a gap."""


class Census:
    """Checks the lines of one file, and notes their fields."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._forms: set[tuple[Any, ...]] = set()
        self._kinds: Kinds = {}

    def add(self, lines: list[str], numbers: Any) -> None:
        for line, number in zip(lines, numbers.tolist(), strict=True):
            try:
                record = _decode(line)
                form = (*record, *map(type, record.values()))
            except (ValueError, AttributeError, RecursionError) as error:
                reason = (
                    f" ({error.msg}, at character {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
                )
                raise ConfigError(
                    f"{self._path}, line {number} is no JSON object{reason}. Expected one on each line. Correct or "
                    'remove it; from pandas, save with to_json(orient="records", lines=True).'
                ) from None
            if form not in self._forms:
                self._note(record, form, number)
            if int in form:
                self._note_long_numbers(record, number)

    def _note(self, record: dict[str, Any], form: tuple[Any, ...], number: int) -> None:
        kinds = {key: {type(value).__name__: f"{self._path}, line {number}"} for key, value in record.items()}
        self._kinds = merged([self._kinds, kinds]) if self._forms else kinds
        if len(self._forms) < _MOST_FORMS:
            self._forms.add(form)
        if len(self._kinds) > MAX_FIELDS:
            raise ConfigError(
                f"{self._path} has over {MAX_FIELDS:,} different keys by line {number}. Nest them in one."
            )

    def _note_long_numbers(self, record: dict[str, Any], number: int) -> None:
        for key, value in record.items():
            if type(value) is int and not -(2**53) <= value <= 2**53:
                kind = "long" if -(2**63) <= value < 2**63 else "too long"
                self._kinds[key].setdefault(kind, f"{self._path}, line {number}")

    def findings(self) -> Kinds:
        return self._kinds


def merged(several: list[Kinds]) -> Kinds:
    whole: Kinds = {key: {} for kinds in several for key in kinds}
    for kinds in reversed(several):
        for key, found in whole.items():
            found.update(kinds.get(key, {_GAP: ""}))
    return whole


def column_type(key: str, kinds: dict[str, str]) -> str:
    """One of int64, float64, bool, text, digits (a whole number as text, which keeps it exact) and nested."""
    held = kinds.keys() - {_GAP}
    if held <= {"str"}:
        return "text"
    if held <= {"list", "dict"}:
        return "nested"
    if kinds.keys() == {"bool"}:
        return "bool"
    if kinds.keys() <= {"int", "long"}:
        return "int64"
    if held <= {"int", "float", "bool"}:
        return "float64"
    if held <= {"int", "long", "too long"}:
        return "digits"
    places = {_WORDS.get(kind, f"a {kind} value"): place for kind, place in kinds.items() if kind != _GAP}
    told = "; ".join(f"{what} in {place}" for what, place in places.items())
    raise ConfigError(f'"{key}" holds values that one column cannot keep exactly: {told}. Make them of one kind.')


def columns_of(lines: list[bytes], types: dict[str, str]) -> Rows:
    records = _decode((b"[" + b",".join(lines) + b"]").decode())
    return {key: _column([record.get(key) for record in records], kind) for key, kind in types.items()}


def _column(values: list[Any], kind: str) -> Rows:
    if kind == "text":
        return values
    if kind == "digits":
        return [None if value is None else str(value) for value in values]
    if kind != "nested":
        return np.array(values, kind)
    try:
        return list(map(normalise, values))
    except InvalidArgument:
        raise SampleError(f"A line is nested over {MAX_NESTING} deep, or lists a number beyond 64 bits.") from None
