"""Filters and formulas are data. Whatever comes, the parsers and the site's check raise only their own errors."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inquiries import Study, patients

import legation
from legation_protos.v1.statistics_pb2 import Filter, Question
from legation_shared.statistics.questions import check_question, in_words

FRAME = patients(300).assign(**{"heart rate": lambda frame: frame.age + 20})
WORDS = [
    "age",
    "sex",
    "bmi",
    "id",
    "`heart rate`",
    "'F'",
    '"M"',
    "50",
    "-1.5",
    "1e999",
    "9" * 400,
    "missing",
    "C",
    "`",
    "'",
]
WORDS += [
    "and",
    "or",
    "not",
    "in",
    "(",
    ")",
    "[",
    "]",
    ",",
    "<",
    ">=",
    "==",
    "!=",
    "&",
    "|",
    "~",
    "+",
    "*",
    ":",
    "\n",
    "\0",
    "#",
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("study"), FRAME, 1, min_count=1)


def known(text, truths, gaps=False):
    """A condition, and the rows where it is true and where it is false."""
    return st.just((text, truths & ~(gaps & FRAME.bmi.isna()), ~truths & ~(gaps & FRAME.bmi.isna())))


CONDITIONS = st.recursive(
    known("age > 50", FRAME.age > 50)
    | known("60 <= `heart rate` < 90", FRAME.age.between(40, 69))
    | known("sex == 'f'", FRAME.sex == "F")
    | known("stage not in ('I', 'III')", FRAME.stage == "II")
    | known("bmi != 26", FRAME.bmi != 26, True)
    | known("25 > bmi", FRAME.bmi < 25, True)
    | known("missing(bmi)", FRAME.bmi.isna()),
    lambda parts: (
        st.builds(lambda a, sign: (f"{sign}({a[0]})", a[2], a[1]), parts, st.sampled_from(["not ", "~"]))
        | st.builds(lambda a, b: (f"({a[0]}) and ({b[0]})", a[1] & b[1], a[2] | b[2]), parts, parts)
        | st.builds(lambda a, b: (f"({a[0]}) | ({b[0]})", a[1] | b[1], a[2] & b[2]), parts, parts)
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_a_filter_picks_what_sql_would(study, condition):
    text, rows, _ = condition
    if rows.any():
        assert study.table().where(text).count() == rows.sum()


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS), max_size=9).map(" ".join) | st.text(max_size=20))
def test_any_text_is_parsed_or_refused(study, text):
    for ask in (lambda t: t.where(text), lambda t: t.glm(f"time ~ {text}"), lambda t: t.glm(text)):
        with suppress(legation.LegationError):
            assert repr(ask(study.table()))


FILTERS = st.recursive(
    st.builds(
        Filter,
        operator=st.sampled_from(["<", ">=", "in", "not in", "missing", "and", "", "exec"]),
        column=st.sampled_from(["age", "sex", "id", ""]),
        values=st.lists(st.floats() | st.integers(-1, 2), max_size=2),
    ),
    lambda parts: st.builds(Filter, operator=st.sampled_from(["and", "or", "<"]), parts=st.lists(parts, max_size=3)),
)
NAMES = st.sampled_from(["age", "sex", "event", "time", "id"])


@settings(max_examples=1000)
@given(
    st.sampled_from(["count", "describe", "crosstab", "histogram", "quantiles", "corr", "glm", "cox", "kaplan_meier"]),
    st.none() | FILTERS,
    st.lists(NAMES, max_size=2),
    st.lists(st.floats() | st.floats(0, 1), max_size=2),
    st.lists(st.lists(NAMES, max_size=2), max_size=1),
)
def test_any_question_that_is_built_by_hand_is_answered_or_refused(study, kind, where, subjects, numbers, terms):
    question = Question(kind=kind, where=where, subjects=subjects, family="poisson" * (kind == "glm"))
    question.numbers.extend(numbers * (kind in ("histogram", "quantiles", "kaplan_meier")))
    question.terms.extend(Question.Term(factors=term) for term in terms * (kind in ("glm", "cox")))
    for name in ("age", "sex", "event", "time", "id"):
        if f'"{name}"' in str(question):
            question.columns.add(name=name, type="levels" if name == "sex" else "number", levels="FM" * (name == "sex"))
    with suppress(legation.LegationError):
        study.ask(question, ["s0"])
        assert "id" not in [column.name for column in question.columns] and in_words(question)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("__import__('os').system('true')", "computes nothing"),
        ("age + 1 > 50", "computes nothing"),
        ("age > bmi", "two columns"),
        ("sex = 'F'", "cannot be read"),
        ("agee > 5", 'Did you mean "age"'),
        ("sex == 'X'", "no level 'X'"),
        ("stage > 'I'", "no order"),
        ("id == 'P1'", "id or free text"),
        ("not " * 900 + "age > 5", "nested past"),
        ("(" * 900 + "age > 5" + ")" * 900, "cannot be read"),
        (" or ".join(["age > 5"] * 33), "32 conditions"),
        ("age > 5" + " " * 4000, "4,000 characters"),
        ("age > 1 and (age > 2 or (" * 5 + "age > 5" + "))" * 5, "8 levels"),
    ],
    ids=range(13),
)
def test_a_wrong_filter_is_explained(study, text, expected):
    with pytest.raises(legation.LegationError, match=expected):
        study.table().where(text)


@pytest.mark.parametrize(
    "terms", ["I(age**2)", "age**2", "log(age)", "age - 1", "0 + age", "sex:stage", "age*bmi*sex*arm"]
)
def test_a_formula_computes_nothing(study, terms):
    with pytest.raises(legation.InvalidArgument):
        study.table().glm(f"time ~ {terms}")


def test_the_site_checks_the_limits_again():
    where = Filter(operator="<", column="age", values=[5])
    for _ in range(8):
        where = Filter(operator="or", parts=[where, Filter(operator="missing", column="age")])
    parties = {"id": "0" * 32, "user": "a", "collection": "default", "sites": ["a"]}
    with pytest.raises(legation.InvalidArgument, match="8 levels"):
        check_question(Question(kind="count", where=where, columns=[{"name": "age", "type": "number"}], **parties))
