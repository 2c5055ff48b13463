"""The columns of a model's design matrix, coded and named as patsy and statsmodels do."""

import itertools
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from legation_protos.v1.statistics_pb2 import Question
from legation_shared.errors import InvalidArgument

MOST_STEPS = 64  # in which a site gives sums for one model

Kept = Mapping[str, Sequence[int]]
"""For each column with levels, those that the cohort can have. The first is the reference."""


class Step(IntEnum):
    """The first number of a request for a model's sums, from the third step on."""

    CENTRE = 1
    TURN = 2
    DERIVATIVES = 3


class Factor(NamedTuple):
    column: str
    level: int | None = None
    """None for a number."""
    is_contrast: bool = False


Regressor = tuple[Factor, ...]
"""A product. The intercept is not among them."""


def level_columns(question: Question) -> list[Question.Column]:
    """The columns with levels among the terms."""
    names = {name for term in question.terms for name in term.factors}
    return [column for column in question.columns if column.levels and column.name in names]


def kept_levels(question: Question, flags: Any) -> dict[str, list[int]]:
    """Takes a flag for each level of each of the `level_columns`."""
    kept = {}
    start = 0
    for column in level_columns(question):
        stop = start + len(column.levels)
        kept[column.name] = np.flatnonzero(flags[start:stop]).tolist()
        start = stop
    return kept


def full_design(question: Question) -> list[Regressor]:
    return design(question, {column.name: range(len(column.levels)) for column in level_columns(question)})


def design(question: Question, kept: Kept) -> list[Regressor]:
    terms = [tuple(term.factors) for term in question.terms]
    if not terms and question.kind == "corr":
        terms = [(name,) for name in question.subjects]
    present = {frozenset(), *map(frozenset, terms)}
    # Terms with the same numbers stand together, those with none first, and within that the shorter first.
    groups = list(dict.fromkeys([frozenset(), *(frozenset(term).difference(kept) for term in terms)]))
    terms.sort(key=lambda term: (groups.index(frozenset(term).difference(kept)), len(term)))
    regressors: list[Regressor] = []
    for term in terms:
        whole = [name for name in term if name in kept and frozenset(term) - {name} not in present]
        if len(whole) > 1:
            raise InvalidArgument(
                f"The term {':'.join(term)} needs its parts in the model too. Write {'*'.join(term)}."
            )
        choices = [_factors(name, kept, is_contrast=name not in whole) for name in term]
        regressors += [product[::-1] for product in itertools.product(*reversed(choices))]
    return regressors


def _factors(name: str, kept: Kept, is_contrast: bool) -> list[Factor]:
    if name not in kept:
        return [Factor(name)]
    levels = kept[name][1:] if is_contrast else kept[name]
    return [Factor(name, level, is_contrast) for level in levels]


def names_of(question: Question, regressors: Sequence[Regressor], spelled: Mapping[str, str]) -> list[str]:
    """`spelled` has the columns that a formula writes otherwise, as in C(stage)."""
    levels = {column.name: column.levels for column in question.columns}

    def name(factor: Factor) -> str:
        shown = spelled.get(factor.column, factor.column)
        if factor.level is None:
            return shown
        return f"{shown}[{'T.' if factor.is_contrast else ''}{levels[factor.column][factor.level]}]"

    return [":".join(map(name, regressor)) for regressor in regressors]
