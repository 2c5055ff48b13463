"""Drafts the config of a table: how its files are read, and its dictionary."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from legation_envoy.readers.base import by_dataset
from legation_envoy.readers.decoding import WrongEncoding
from legation_envoy.readers.tables import parquet
from legation_envoy.readers.tables.conversion import LIKELY_MISSING
from legation_envoy.readers.tables.header import HeaderInDoubt, is_number
from legation_envoy.readers.tables.numbers import Notation
from legation_envoy.readers.tables.sheets import Cells, Sheet, matching, name_key
from legation_envoy.readers.tables.sources import Layout, SeveralSheets, Source, find_sources
from legation_envoy.readers.tables.totals import (
    LAST_ROWS,
    count_labelled,
    find_totals,
    first_filled,
    without_skipped,
    without_unnamed_totals,
)
from legation_envoy.setup.column_drafts import MOST_LEVELS, ColumnDraft, Entry
from legation_envoy.setup.draft import Draft, named_target
from legation_envoy.setup.questions import Question, Questions
from legation_shared.errors import ConfigError, choices

_NOTATIONS = [Notation(point, mark) for mark in ("", ",", ".", " ", "'") for point in ".," if point != mark]
_USUAL_NOTATIONS = [notation for notation in _NOTATIONS if notation.thousands in ("", ",", ".")]
_CONFIRM = "Confirm each line, and rename to the study's words. Names, types, levels and units are published."
_NO_HEADER = "columns: [...]  # the first row may be a record; if it is the header, run init again with --header yes"


def draft_table(params: dict[str, Any], questions: Questions) -> Draft:
    """Drafts a table's config. `params` holds the path, and for a database the query."""
    params |= {key: questions.given[key] for key in ("encoding", "sheet") if key in questions.given}
    draft = Draft("Table", params, ["target: NAME  # makes samples (vector, target)"])
    try:
        sheets = read_sheets(params, questions)
    except NoHeader:
        draft.advice.append(_NO_HEADER)  # what is written in a config is published
        return draft
    sheets = _without_stray_rows(sheets, params)
    columns = [ColumnDraft(name, cells, questions) for name, cells in _joined(sheets, draft).items()]
    notation = _notation(columns, questions)
    if notation:
        params |= {"decimal": notation.decimal, "thousands": notation.thousands}
    target = _target(columns, questions)
    entries = {column.name: column.entry(notation or Notation(), column.name == target) for column in columns}
    ids = [column for column in columns if entries[column.name].keys.get("type") == "id"]
    draft.split_by = min(ids, key=lambda column: column.different).name if ids else None
    if target:
        _set_target(draft, target, entries, is_wanted="target" in questions.given)
    params["columns"] = {name: entry.keys for name, entry in entries.items()}
    draft.notes |= {"columns": _CONFIRM} | {f"columns.{name}": entry.note for name, entry in entries.items()}
    return draft


class NoHeader(Exception):
    """The first row may be a record, and nobody has said otherwise."""


def read_sheets(params: dict[str, Any], questions: Questions, is_vouched: bool = False) -> list[Sheet]:
    """Reads the table's files, and adds to `params` the answers that it needs."""
    paths = dict(by_dataset(params["path"]))
    found = find_sources(paths, params.get("sheet"), params.get("query"), params.get("password_env"))
    sources: list[Source] = [source for own in found.values() for source in own]
    is_vouched = is_vouched or questions.given.get("header") == "yes"
    layout = Layout(encoding=params.get("encoding", "utf-8"), is_vouched=is_vouched)
    try:
        sheets = [source.read(layout) for source in sources]
    except WrongEncoding as error:
        if "encoding" in params:
            raise
        params["encoding"] = questions.ask(Question("encoding", f"{error} Which is it?"))
        return read_sheets(params, questions, is_vouched)
    except SeveralSheets as error:
        params["sheet"] = questions.ask(Question("sheet", "Which sheet holds the table?", error.names))
        return read_sheets(params, questions, is_vouched)
    except HeaderInDoubt:
        sheets = []
    if sheets and (sheets[0].header_is_clear or _names_a_target(sheets[0])):
        return sheets
    question = Question("header", f"Does {sources[0].place} start with a row of column names?", ("yes", "no"))
    if is_vouched or questions.ask(question, unanswered="no") == "no":
        raise NoHeader
    return read_sheets(params, questions, is_vouched=True)


def _names_a_target(sheet: Sheet) -> bool:
    return named_target(sheet.names).get("target", "Y") != "Y"  # which is also what a record has for yes


def _without_stray_rows(sheets: list[Sheet], params: dict[str, Any]) -> list[Sheet]:
    """Skips rows of totals or units, and notes below the table."""
    for notation in _USUAL_NOTATIONS:
        sheets = [without_unnamed_totals(sheet, notation) for sheet in sheets]
    skip = set()
    for sheet in sheets:
        labels = _stray_labels(sheet)
        for label in labels:
            # A note's numbers change from one export to the next. No pattern may take a record with it.
            patterns = [re.sub(r"\d[\d.,:/ -]*", "*", label), label] if label.count(" ") > 1 else [label]
            skip.update([text for text in patterns if count_labelled(sheet, text) <= labels.count(label)][:1])
    if skip:
        params["skip"] = sorted(skip)
    return [without_skipped(sheet, sorted(skip)) for sheet in sheets]


def _stray_labels(sheet: Sheet) -> list[str]:
    """The first filled cell of each row that is no record."""
    if sheet.places is None:
        return []
    rows = {row for notation in _USUAL_NOTATIONS for row in find_totals(sheet, notation, set())}
    for row in range(sheet.length - 1, max(0, sheet.length - LAST_ROWS - 1), -1):
        if row not in rows and not _is_note(sheet.row(row)):
            break
        rows.add(row)
    if _has_row_of_units(sheet):
        rows.add(0)
    end = sheet.places[-1] if sheet.length else 0
    short = [cells for place, cells in sheet.misshapen if place > end and sum(map(bool, cells)) == 1]
    labels = [first_filled(cells) for cells in (*map(sheet.row, rows), *short)]
    return [label for label in labels if not is_number(label)]


def _is_note(cells: list[str]) -> bool:
    return len(cells) > 2 and sum(map(bool, cells)) == 1 and bool(re.search(r": | \S+ ", first_filled(cells)))


def _has_row_of_units(sheet: Sheet) -> bool:
    """Whether the first row has no number, but words above those of several columns."""
    if sheet.length < 3 or any(re.search(r"(?<![a-zA-Z^])\d", cell) for cell in sheet.row(0)):
        return False
    below = zip(*sheet.rows(0, 3), strict=True)
    units = [cell for cell, *numbers in below if all(map(is_number, numbers))]
    return len({cell for cell in units if not re.fullmatch(LIKELY_MISSING, cell, re.IGNORECASE)}) > 1


def _joined(sheets: list[Sheet], draft: Draft) -> dict[str, Cells]:
    """The cells of each named column, from all files."""
    joined = {}
    names = [name for name in sheets[0].names if name]
    for name in names:
        parts = [sheet.find(name) for sheet in sheets]
        kind = parts[0].array.type
        if not (parquet.is_number(kind) or parquet.is_time(kind) or parts[0].is_text):
            draft.advice.append(f"The column {name!a} holds {kind}, which a dictionary cannot serve.")
        elif len(parts) == 1:
            joined[name] = parts[0]
        else:
            texts = pa.chunked_array([chunk for cells in parts for chunk in cells.texts.chunks], pa.string())
            joined[name] = Cells(texts, numbers=np.concatenate(list(map(_stored_numbers, parts))))
    return joined


def _stored_numbers(cells: Cells) -> Any:
    if cells.typed and parquet.is_number(cells.array.type):
        return Notation().numbers(cells)
    return np.full(len(cells.array), np.nan) if cells.numbers is None else cells.numbers


def _notation(columns: list[ColumnDraft], questions: Questions) -> Notation | None:
    """The marks under which most cells are numbers. None if no number has any."""
    marked = []
    for column in columns:
        texts = column.written_numbers()
        texts = texts.filter(~matching(texts, r"[-+]?\d+"))
        if len(texts):
            marked.append((column, texts[:10_000]))
    wanted = [n for n in _NOTATIONS if questions.given.get("decimal", n.decimal) == n.decimal]
    read = {
        n: np.concatenate([[], *(n.numbers(Cells(texts), column.unit) for column, texts in marked)]) for n in wanted
    }
    counts = {notation: int(np.isfinite(numbers).sum()) for notation, numbers in read.items()}
    if not max(counts.values()):
        return None
    best, *others = [notation for notation in wanted if counts[notation] == max(counts.values())]
    if rival := next((n for n in others if not np.array_equal(read[n], read[best], equal_nan=True)), None):
        at = int(np.argmax(np.isfinite(read[best]) & (read[best] != read[rival])))
        name, text = [(column.name, text) for column, texts in marked for text in texts.to_pylist()][at]
        question = f'"{name}" has {text!r}, which is {read[best][at]:g} or {read[rival][at]:g}. What marks decimals?'
        return best if questions.ask(Question("decimal", question, (".", ","))) == best.decimal else rival
    return best


def _target(columns: list[ColumnDraft], questions: Questions) -> str | None:
    names = [column.name for column in columns]
    if (given := questions.given.get("target")) is None:
        return named_target(names).get("target")
    found = [name for name in names if name_key(name) == name_key(given)]
    if not found:
        raise ConfigError(f'--target is "{given}", which is no column. {choices(given, names)}')
    return found[0]


def _set_target(draft: Draft, target: str, entries: dict[str, Entry], is_wanted: bool) -> None:
    features = [entry for name, entry in entries.items() if name != target and "type" not in entry.keys]
    own = entries[target]
    has_many_levels = len(own.keys.get("levels", ())) > MOST_LEVELS
    if not is_wanted and (own.has_gaps or not features or has_many_levels):
        if has_many_levels:
            entries[target] = Entry({"type": "text"})
        return
    draft.params["target"] = target
    if any(entry.has_gaps for entry in features):
        draft.params["missing"] = "nan"
        draft.notes["missing"] = "what the vector holds for a gap. Set a number, unless the model takes NaN"
    if any(entry.is_large for entry in features):
        draft.params["dtype"] = "float64"
