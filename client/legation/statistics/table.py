"""The sites' tables as one, to put questions to."""

import unicodedata
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from legation.statistics.filters import joined, parse_filter
from legation.statistics.formulas import Terms, split_formula
from legation.statistics.results import Column, Fit, Frame, Survival, rows_note, sites_note
from legation_protos.v1.statistics_pb2 import Filter, Question
from legation_shared.data.columns import PublicColumn
from legation_shared.errors import AccessDenied, InvalidArgument, NotFound, choices
from legation_shared.statistics.design import design, kept_levels, names_of
from legation_shared.statistics.questions import (
    MAX_LEVELS,
    categories,
    check_filter,
    conditions,
    filter_in_words,
    used_names,
)
from legation_shared.text import Grid, Tabular

Asker = Callable[[Question], dict[str, Any]]
"""Fills in who asks whom, and returns the findings."""

Answer = TypeVar("Answer", bound=Frame | Column)
_WHY_HIDDEN = "A hidden cell has too few rows, differs by too few from an earlier answer, or would give one away."
_RATIOS = {"binomial": "odds ratio", "poisson": "rate ratio"}


class Table(Tabular):
    """Made by `Federation.table`. Every method asks all its sites, and raises AccessDenied if one refuses.

    A cell over too few rows is NaN, and shows as "hidden". So do others that would give it back.
    """

    def __init__(
        self, ask: Asker, sites: list[str], known: dict[str, PublicColumn], is_whole: bool, where: Filter | None = None
    ) -> None:
        """`is_whole` says that `known` has all the columns. Otherwise any other is taken for a number."""
        self._ask, self._known, self._is_whole, self._where = ask, known, is_whole, where
        self.sites = sites
        self._spellings = {unicodedata.normalize("NFKC", name): name for name in known}  # as Python's parser has them

    @property
    def columns(self) -> list[str]:
        """Those that the sites have published, and that statistics can use."""
        return [name for name, column in self._known.items() if column.type in ("number", "date") or column.levels]

    def _column(self, name: Any) -> Question.Column:
        if not isinstance(name, str) or not name.isprintable():
            raise InvalidArgument(f"A column is given as {name!r:.100}; expected its name.")
        known = self._known.get(name) or self._known.get(self._spellings.get(name, ""))
        if known is None and self._is_whole:
            raise NotFound(
                f'There is no column "{name:.100}" that statistics may use. {choices(name[:100], self.columns)}'
            )
        if known is None:
            return Question.Column(name=name, type="number")
        if known.name not in self.columns:
            raise AccessDenied(
                f'"{name}" is an id or free text, which no site lets statistics use. If it holds levels, the sites '
                "must list them in their dictionaries."
            )
        return Question.Column(name=known.name, type=known.type, levels=known.levels)

    def _question(self, kind: str, subjects: Iterable[Any] = (), by: Any = None, **fields: Any) -> Question:
        names = [self._column(name).name for name in subjects]
        question = Question(kind=kind, subjects=names, by=by and self._column(by).name, where=self._where, **fields)
        question.columns.extend(map(self._column, used_names(question)))
        return question

    def _filtered_columns(self, where: Filter) -> dict[str, Question.Column]:
        return {condition.column: self._column(condition.column) for condition in conditions(where)}

    def where(self, condition: str) -> "Table":
        """The rows that also meet a condition, such as "age > 50 and sex == 'F'". One with a gap there does not."""
        earlier = [self._where] if self._where else []
        where = joined("and", [*earlier, parse_filter(condition, self._column)])
        check_filter(where, self._filtered_columns(where))
        return Table(self._ask, self.sites, self._known, self._is_whole, where)

    def count(self) -> int:
        return int(self._ask(self._question("count"))["count"][0])

    def describe(self, columns: Iterable[str] | str | None = None, by: str | None = None) -> Frame:
        """A Table 1: means, deviations, counts of levels and missing values, for all rows and for each group."""
        if columns is None:
            names = [name for name in self.columns if name != by and self._is_describable(name)]
        else:
            names = _listed(columns)
        if not names:
            raise InvalidArgument(
                "The sites' configs name no columns. Pass those to describe, as in describe(['age'])."
            )
        question = self._question("describe", names, by)
        found = self._ask(question)
        rows = {("rows", "count"): found["rows"]}
        numbers = zip(found["mean"], found["sd"], found["gaps"], strict=True)
        for column in map(self._column, question.subjects):
            if column.levels:
                labels = [*column.levels, "(missing)" if "missing" in column.levels else "missing"]
                values = found["levels"][column.name]
            else:
                labels = ["mean", "sd", "missing"]
                values = next(numbers)
            rows |= {(column.name, label): row for label, row in zip(labels, values, strict=True)}
        groups = self._categories(question.by, found["rows"][-2]) if by else []
        table = np.array(list(rows.values()))[:, [-1, *range(len(groups))]]
        header = pd.Index(["all", *groups], name=by)
        return self._noted(Frame(table, pd.MultiIndex.from_tuples(list(rows)), header))

    def _noted(self, answer: Answer) -> Answer:
        """Has an answer say which sites it covers, and why any cell is hidden."""
        notes = [answer.attrs.get("note"), sites_note(self.sites)]
        if answer.isna().to_numpy().any() and not isinstance(answer, Survival):
            notes.append(_WHY_HIDDEN)
        answer.attrs["note"] = " ".join(filter(None, notes))
        return answer

    def _is_describable(self, name: str) -> bool:
        return self._known[name].type != "date" and len(self._known[name].levels) <= MAX_LEVELS

    def _categories(self, name: str, gaps: float) -> list[Any]:
        """A column's categories, with one for the rows that lack a value unless there are none."""
        column = self._column(name)
        return [*(column.levels or [0, 1]), *(["missing"] if gaps != 0 else [])]

    def crosstab(self, rows: str, columns: str) -> Frame:
        """The counts by two columns, each with levels or with only 0 and 1."""
        question = self._question("crosstab", [rows, columns])
        down, across = question.subjects
        counts = self._ask(question)["counts"].reshape(len(categories(self._column(down))) + 2, -1)
        index = pd.Index(self._categories(down, counts[-2, -1]), name=down)
        header = pd.Index(self._categories(across, counts[-1, -2]), name=across)
        return self._noted(Frame(counts[: len(index), : len(header)].copy(), index, header))

    def histogram(self, column: str, bins: Iterable[float]) -> Column:
        """The counts between the edges given. A bin holds its lower edge, and the last one also its upper."""
        edges = _numbers("bins", bins, "[50, 60, 70]")
        counts = self._ask(self._question("histogram", [column], numbers=edges))["counts"]
        index = pd.IntervalIndex.from_breaks(edges, closed="left", name=column)
        return self._noted(Column(counts.copy(), index, name="count"))

    def quantiles(self, column: str, q: Iterable[float] | float = (0.25, 0.5, 0.75)) -> Column:
        """Estimated from bins, to within a few rows. Those near an end are hidden."""
        shares = _numbers("q", [q] if isinstance(q, Real) else q, "[0.25, 0.5]")
        found = self._ask(self._question("quantiles", [column], numbers=sorted(set(shares))))
        return self._noted(Column(pd.Series(found["quantiles"], sorted(set(shares))).loc[shares], name=column))

    def corr(self, columns: Iterable[str]) -> Frame:
        """Pearson's correlations, over the rows that have all these columns."""
        question = self._question("corr", _listed(columns))
        found = self._ask(question)
        table = Frame(found["correlations"].copy(), list(question.subjects), list(question.subjects))
        table.attrs["note"] = rows_note(*map(int, found["rows"]))
        return self._noted(table)

    def glm(self, formula: str, family: str = "gaussian") -> Fit:
        """A linear, logistic ("binomial") or "poisson" regression, such as "event ~ age + stage + age:sex"."""
        outcome, terms = split_formula(formula)
        return self._fit("glm", [outcome], terms, _RATIOS.get(str(family)), family=str(family) or "?")

    def cox(self, time: str, event: str, formula: str) -> Fit:
        """A Cox regression on terms such as "age + arm", stratified by site, with Efron's ties."""
        return self._fit("cox", [time, event], formula, "hazard ratio")

    def _fit(self, kind: str, subjects: list[str], formula: str, ratio: str | None, **fields: Any) -> Fit:
        parsed = Terms(formula, self._column)
        question = self._question(
            kind, subjects, terms=[Question.Term(factors=term) for term in parsed.terms], **fields
        )
        found = self._ask(question)
        names = names_of(question, design(question, kept_levels(question, found["levels"])), parsed.spelled)
        return Fit(["Intercept", *names] if kind == "glm" else names, found, ratio, self.sites)

    def kaplan_meier(self, time: str, event: str, times: Iterable[float], by: str | None = None) -> Survival:
        """Survival at the times given, with a log-rank test between groups. `event` is 0 and 1, or has two levels."""
        grid = _numbers("times", times, "[365, 730]")
        found = self._ask(self._question("kaplan_meier", [time, event], by, numbers=grid))
        if by is None:
            index = pd.Index(grid, name=time)
        else:
            index = pd.MultiIndex.from_product([self._categories(by, 0), grid], names=[by, time])
        return self._noted(Survival.of(found, index))

    def _grid(self) -> Grid:
        rows = [
            (name, self._known[name].type, ", ".join(self._known[name].levels) or self._known[name].unit)
            for name in self.columns
        ]
        if self._where:
            rows.append(("where", "", filter_in_words(self._where, self._filtered_columns(self._where))))
        rows.append(("sites", "", ", ".join(self.sites)))
        return Grid(("column", "type", "levels or unit"), rows)


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _numbers(name: str, given: Any, example: str) -> list[Any]:
    numbers = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(number, Real) for number in numbers):
        raise InvalidArgument(f"{name} is {given!r:.100}; expected a list of numbers, such as {example}.")
    return numbers
