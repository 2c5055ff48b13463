"""What a question may ask. The client, the director and each site all check it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from legation_protos.v1.statistics_pb2 import Filter, Question
from legation_shared.errors import InvalidArgument, choices
from legation_shared.experiments.job import FEWEST_IN_A_SUM, check_id, check_sha256
from legation_shared.identity.principal import check_name
from legation_shared.statistics.design import full_design

MAX_SITES = 100
MAX_COLUMNS = 100
MAX_NAME = 200
MAX_LEVELS = 100
MAX_CELLS = 5000
MAX_CONDITIONS = 32
MAX_NESTING = 8
MAX_VALUES = 100  # after one `in`
MAX_BINS = 40
MAX_TIMES = 100
MAX_PARAMETERS = 100
MAX_FACTORS = 3
FAMILIES = ("gaussian", "binomial", "poisson")
ORDERINGS = ("<", "<=", ">", ">=")
QUESTION, MEET, SHARE, SUMS = "question", "meet", "share", "sums"
"""The tasks that a site gets."""

# For each kind: how many subjects, how many numbers, and whether it takes `by`.
_FORMS = {
    "count": (range(1), range(1), False),
    "describe": (range(1, MAX_COLUMNS + 1), range(1), True),
    "crosstab": (range(2, 3), range(1), False),
    "histogram": (range(1, 2), range(2, MAX_BINS + 2), False),
    "quantiles": (range(1, 2), range(1, MAX_TIMES + 1), False),
    "corr": (range(2, MAX_COLUMNS + 1), range(1), False),
    "glm": (range(1, 2), range(1), False),
    "cox": (range(2, 3), range(1), False),
    "kaplan_meier": (range(2, 3), range(1, MAX_TIMES + 1), True),
}

# For each operator of a condition: how many values.
_VALUE_COUNTS = {
    **dict.fromkeys(ORDERINGS, range(1, 2)),
    **dict.fromkeys(("missing", "present"), range(1)),
    **dict.fromkeys(("in", "not in"), range(1, MAX_VALUES + 1)),
}
_DAYS = range(-719_162, 2_932_897)  # the years 1 to 9999, counted from 1970

Columns = dict[str, Question.Column]


def columns_of(question: Question) -> Columns:
    return {column.name: column for column in question.columns}


def categories(column: Question.Column) -> list[str]:
    """A column of numbers can stand for categories if it holds only 0 and 1."""
    return list(column.levels) or ["0", "1"]


def conditions(where: Filter) -> Iterator[Filter]:
    if where.column:
        yield where
    for part in where.parts:
        yield from conditions(part)


def used_names(question: Question) -> list[str]:
    factors = (name for term in question.terms for name in term.factors)
    filtered = (condition.column for condition in conditions(question.where))
    return list(dict.fromkeys([*question.subjects, *filter(None, [question.by]), *factors, *filtered]))


def check_question(question: Question) -> None:
    _check_parties(question)
    if question.kind not in _FORMS:
        raise InvalidArgument(f"The question is of the kind {question.kind!r:.50}. {choices('', _FORMS)}")
    columns = columns_of(question)
    _check_columns(question, columns)
    if question.HasField("where"):
        check_filter(question.where, columns)
    if columns.keys() != set(used_names(question)):
        raise InvalidArgument("The question does not describe exactly the columns that it uses.")
    subjects, numbers, takes_by = _FORMS[question.kind]
    if len(question.subjects) not in subjects or len(set(question.subjects)) < len(question.subjects):
        raise InvalidArgument(
            f"{question.kind} got {len(question.subjects)} column(s); expected {_amount(subjects)}, all different."
        )
    if len(question.numbers) not in numbers:
        raise InvalidArgument(f"{question.kind} got {len(question.numbers):,} number(s); expected {_amount(numbers)}.")
    if not all(map(math.isfinite, question.numbers)) or any(a >= b for a, b in itertools.pairwise(question.numbers)):
        raise InvalidArgument(
            f"{question.kind} got {list(question.numbers)!r:.200}; expected finite numbers that rise."
        )
    is_model = question.kind in ("glm", "cox")
    if (
        (question.by and not takes_by)
        or (question.terms and not is_model)
        or bool(question.family) != (question.kind == "glm")
    ):
        raise InvalidArgument(f"The question has parts that {question.kind} does not take.")
    _check_types(question, columns)
    if is_model:
        _check_model(question, columns)


def _amount(allowed: range) -> str:
    return str(allowed[0]) if len(allowed) == 1 else f"{allowed[0]} to {allowed[-1]}"


def _check_parties(question: Question) -> None:
    check_id(question.id)
    check_name("user", question.user)
    check_name("collection", question.collection)
    sites = [check_name("site", site) for site in question.sites]
    roster = question.roster
    if not 0 < len(sites) <= MAX_SITES or sites != sorted(set(sites)) or len(question.dataset) > MAX_NAME:
        raise InvalidArgument(f"A question needs a dataset, and 1 to {MAX_SITES} sites in name order.")
    keys = set(map(check_sha256, roster.values()))
    if sorted(roster) != (sites if len(sites) >= FEWEST_IN_A_SUM else []) or len(keys) < len(roster):
        raise InvalidArgument(f"From {FEWEST_IN_A_SUM} sites on, a question must name the key of each.")


def _check_columns(question: Question, columns: Columns) -> None:
    if not len(columns) == len(question.columns) <= MAX_COLUMNS:
        raise InvalidArgument(f"The question uses {len(question.columns):,} columns; the limit is {MAX_COLUMNS}.")
    for name, column in columns.items():
        if not name or max(map(len, [name, *column.levels])) > MAX_NAME:
            raise InvalidArgument(f"The name of a column or level has over {MAX_NAME} characters, or none.")
        if column.type not in ("number", "levels", "date") or bool(column.levels) != (column.type == "levels"):
            raise InvalidArgument(
                f'"{name}" is of the type {column.type:.20}. Statistics use numbers, dates, and the levels that a '
                "site's dictionary lists; never ids or free text."
            )


def check_filter(where: Filter, columns: Columns, depth: int = 1) -> None:
    if depth > MAX_NESTING or (depth == 1 and sum(1 for _ in conditions(where)) > MAX_CONDITIONS):
        raise InvalidArgument(f"The filter is past the limits of {MAX_CONDITIONS} conditions and {MAX_NESTING} levels.")
    if where.operator in ("and", "or") and len(where.parts) > 1 and not (where.column or where.values):
        for part in where.parts:
            check_filter(part, columns, depth + 1)
        return
    if where.parts or where.column not in columns or len(where.values) not in _VALUE_COUNTS.get(where.operator, ()):
        raise InvalidArgument(f"The filter is malformed, or lists over {MAX_VALUES} values.")
    column = columns[where.column]
    if column.type == "levels" and where.operator in ORDERINGS:
        raise InvalidArgument(f'The levels of "{column.name}" have no order. List them, as in {column.name} in [...].')
    allowed = {"levels": range(len(column.levels)), "date": _DAYS}.get(column.type)
    for value in where.values:
        if not abs(value) < 1e300 or (allowed is not None and not (value.is_integer() and int(value) in allowed)):
            raise InvalidArgument(f'The filter compares "{column.name}" with {value!r}, which it cannot hold.')


def _check_types(question: Question, columns: Columns) -> None:
    kind, subjects = question.kind, [columns[name] for name in question.subjects]
    by = [columns[question.by]] if question.by else []
    for column in (*subjects, *by, *(columns[name] for term in question.terms for name in term.factors)):
        if column.type == "date" or len(column.levels) > MAX_LEVELS:
            raise InvalidArgument(
                f'"{column.name}" is a date, or has over {MAX_LEVELS} levels, so it can be used only in a filter.'
            )
    numeric = {
        "histogram": subjects,
        "quantiles": subjects,
        "corr": subjects,
        "glm": [] if question.family == "binomial" else subjects,
        "cox": subjects[:1],
        "kaplan_meier": subjects[:1],
    }
    for column in numeric.get(kind, ()):
        if column.type != "number":
            raise InvalidArgument(f'"{column.name}" has levels; {question.family or kind} needs a column of numbers.')
    if kind in ("glm", "cox", "kaplan_meier") and len(subjects[-1].levels) not in (0, 2):
        raise InvalidArgument(f'"{subjects[-1].name}" has {len(subjects[-1].levels)} levels; expected two, or 0 and 1.')
    if kind == "quantiles" and not 0 < question.numbers[0] <= question.numbers[-1] < 1:
        raise InvalidArgument("Quantiles must lie between 0 and 1. No minimum or maximum leaves a site.")
    if question.by in question.subjects:
        raise InvalidArgument(f'"{question.by}" is both a subject and what it is grouped by. Leave one out.')
    sizes = [len(categories(column)) + 1 for column in subjects]
    cells = math.prod(sizes) if kind == "crosstab" else sum(sizes) * (len(question.numbers) + 1)
    if cells * math.prod(len(categories(column)) + 1 for column in by) > MAX_CELLS:
        raise InvalidArgument(f"The answer would have over {MAX_CELLS:,} cells. Ask for less at once.")


def _check_model(question: Question, columns: Columns) -> None:
    if question.kind == "glm" and question.family not in FAMILIES:
        raise InvalidArgument(f"family is {question.family!r:.50}. {choices(question.family[:50], FAMILIES)}")
    terms = [frozenset(term.factors) for term in question.terms]
    are_plain = all(0 < len(set(term.factors)) == len(term.factors) <= MAX_FACTORS for term in question.terms)
    if not are_plain or not len(set(terms)) == len(terms) <= MAX_PARAMETERS or (question.kind == "cox" and not terms):
        raise InvalidArgument(
            f"A model has up to {MAX_PARAMETERS} different terms, each of 1 to {MAX_FACTORS} columns."
        )
    if both := set(question.subjects).intersection(name for term in terms for name in term):
        raise InvalidArgument(f'"{min(both)}" stands on both sides of the model. Take it out of the terms.')
    sizes = (math.prod(max(1, len(columns[name].levels) - 1) for name in term) for term in terms)
    if sum(sizes) > MAX_PARAMETERS or len(full_design(question)) > MAX_PARAMETERS:
        raise InvalidArgument(f"The model has over {MAX_PARAMETERS} parameters. Use fewer terms or levels.")


def in_words(question: Question) -> str:
    """Describes a question for an audit log, with nothing that its user wrote beside the question itself."""
    subjects = list(question.subjects)
    listed = ", ".join(subjects)
    numbers = ", ".join(f"{number:.15g}" for number in question.numbers)
    terms = ", ".join(":".join(term.factors) for term in question.terms) or "a constant"
    what = {
        "count": "the number of rows",
        "describe": f"counts, means and deviations of {listed}",
        "crosstab": f"counts by {' and '.join(subjects)}",
        "histogram": f"counts of {listed} between {numbers}",
        "quantiles": f"the quantiles {numbers} of {listed}",
        "corr": f"the correlations of {listed}",
        "glm": f"a {question.family} regression of {listed} on {terms}",
        "cox": f"a Cox regression of {' until '.join(subjects)} on {terms}",
        "kaplan_meier": f"survival, as {' until '.join(subjects)}, at {numbers}",
    }[question.kind]
    by = f", by {question.by}" if question.by else ""
    where = f" where {filter_in_words(question.where, columns_of(question))}" if question.HasField("where") else ""
    return f'{what}{by}, in "{question.dataset}"{where}'


def filter_in_words(where: Filter, columns: Columns) -> str:
    if where.parts:
        parts = [(part, filter_in_words(part, columns)) for part in where.parts]
        return f" {where.operator} ".join(f"({words})" if part.parts else words for part, words in parts)
    if not where.values:
        return f"{where.column} is {where.operator}" if where.column else "all"
    values = [_value_in_words(columns[where.column], value) for value in where.values]
    if len(values) > 1:
        return f"{where.column} {where.operator} [{', '.join(values)}]"
    operator = {"in": "==", "not in": "!="}.get(where.operator, where.operator)
    return f"{where.column} {operator} {values[0]}"


def _value_in_words(column: Question.Column, value: float) -> str:
    if column.type == "date":
        return repr(str(np.datetime64(int(value), "D")))
    return repr(column.levels[int(value)]) if column.levels else repr(value).removesuffix(".0")
