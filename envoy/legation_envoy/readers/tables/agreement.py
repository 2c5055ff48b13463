"""What the sites of a collection must agree on about a table. Two sites compare the keys that both have."""

from typing import Any

import numpy as np

from legation_envoy.readers.labels import Classes, folded
from legation_envoy.readers.tables.contents import Contents
from legation_envoy.readers.tables.conversion import Values
from legation_envoy.readers.tables.dictionary import Column
from legation_envoy.readers.tables.rows import FIRST_LOOK, features, is_whole
from legation_envoy.readers.tables.settings import Settings
from legation_shared.data.vocabularies import Vocabulary, line_for


def table_vocabularies(contents: Contents, settings: Settings, labels: Any) -> dict[str, Vocabulary]:
    columns = sorted(contents.columns, key=lambda values: folded(values.column.name))
    names = [values.column.name for values in columns]
    is_written = bool(settings.columns)
    found = {}
    if contents.target:
        in_order = [values.column.name for values in features(contents, settings)]
        found["columns"] = Vocabulary(list(map(folded, in_order)), is_written, line_for("columns", in_order))
    if settings.is_dictionary or not contents.target:
        found["column names"] = Vocabulary(names, is_written, line_for("column names", names))
    types = {values.column.name: values.column.type for values in columns if values.column.type != "number"}
    compared = [f"{folded(name)} {kind}" for name, kind in types.items()]
    found["column types"] = Vocabulary(compared, settings.is_dictionary, line_for("column types", types))
    if settings.is_dictionary:
        found |= dict(_entry(values.column) for values in columns)
    for number, values in enumerate(columns, 1):
        if _may_hold_codes(values.column, settings) and len(codes := _codes(values.data, values.gaps)) == 2:
            key = f"codes of {folded(values.column.name)}" if is_written else f"codes of column {number}"
            found[key] = Vocabulary(codes, False, line_for(f"codes of {values.column.name}", codes))
    if contents.target:
        found |= target_vocabularies(contents.target, contents.classes, settings, labels)
    return found


def target_vocabularies(
    target: Values, classes: Classes | None, settings: Settings, labels: Any
) -> dict[str, Vocabulary]:
    name = target.column.name
    floats = [name] if labels.dtype.kind == "f" else []
    found = {
        "target": Vocabulary([folded(name)], True, line_for("target", name)),
        "floats": Vocabulary(list(map(folded, floats)), folded(name) in settings.floats, line_for("floats", floats)),
        "classes": (classes or Classes([], None)).vocabulary,
    }
    if settings.is_dictionary and target.column.type == "number":
        found |= dict([_entry(target.column)])
    has_names = classes and classes.names
    if not has_names and _may_hold_codes(target.column, settings) and len(codes := _codes(labels, target.gaps)) > 1:
        # A site may lack a class. But 0 and 1 at one site and 1 and 2 at another are most likely the same two.
        line = line_for(f"codes of {name}", codes)
        if len(codes) == 2:
            found["codes of the target"] = Vocabulary(codes, False, line)
        if int(codes[0]) <= 1:
            found["codes at the start of the target"] = Vocabulary(codes[:1], False, line)
    return found


def _entry(column: Column) -> tuple[str, Vocabulary]:
    agreed = {"type": column.type, "levels": list(column.levels), "unit": column.unit}
    line = line_for(column.name, {key: value for key, value in agreed.items() if value})
    return f"column {folded(column.name)}", Vocabulary([column.type, column.unit, *column.levels], True, line)


def _may_hold_codes(column: Column, settings: Settings) -> bool:
    """Whether nothing in the config says what its values mean."""
    if folded(column.name) in settings.text | settings.floats or column.range or column.unit:
        return False
    return column.type == "number" or (column.type == "text" and not settings.is_dictionary)


def _codes(data: Any, gaps: Any) -> list[str]:
    """Its different values if they repeat, and are two words or whole numbers from -1 to 9. Otherwise none."""
    for rows in (slice(FIRST_LOOK), slice(None)):
        part = data[rows][~gaps[rows]]
        if data.dtype == object:
            codes = sorted(set(map(folded, set(part))))
            if len(codes) > 2:
                return []
        elif not len(part):
            codes = []
        elif -1 <= part.min() <= part.max() <= 9 and is_whole(part):
            codes = [str(code - 1) for code in np.flatnonzero(np.bincount(part.astype(np.int8) + 1))]
        else:
            return []
    return codes if len(part) > len(codes) else []
