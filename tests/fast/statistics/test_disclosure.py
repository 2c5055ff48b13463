"""Attempts to recover one planted patient, through every call and pair of calls."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from inquiries import Study, attempt, patients
from support import harm

import legation
from legation_envoy.statistics.hiding import cells_to_hide
from legation_envoy.statistics.sketches import buckets_of, rows_apart, sketches_of

HER = "age == 103"


def planted(**changes):
    """She alone is 103, has stage IV and takes a dose, and she is at the first site."""
    frame = patients(600).assign(dose=0.0)
    frame["stage"] = frame.stage.cat.add_categories("IV")
    for name, value in (
        {"age": 103, "sex": "F", "stage": "IV", "bmi": 61.7, "dose": 5, "event": 1, "time": 400} | changes
    ).items():
        frame.loc[0, name] = value
    return frame


@pytest.fixture(params=[1, 2, 3], ids=lambda count: f"{count} sites")
def study(request, tmp_path):
    return Study(tmp_path, planted(), request.param)


CALLS = {
    "count": lambda t: t.count(),
    "describe": lambda t: t.describe(["bmi", "time"], by="arm"),
    "crosstab": lambda t: t.crosstab("arm", "event"),
    "histogram": lambda t: t.histogram("time", [0, 500, 5000]),
    "quantiles": lambda t: t.quantiles("time"),
    "corr": lambda t: t.corr(["bmi", "time"]),
    "glm": lambda t: t.glm("event ~ bmi", "binomial"),
    "cox": lambda t: t.cox("time", "event", "bmi"),
    "kaplan_meier": lambda t: t.kaplan_meier("time", "event", [500, 1000]),
}


def test_no_call_is_answered_about_her_alone_or_all_but_her(study):
    for call, where in itertools.product(CALLS.values(), [HER, "age > 100", "age < 100", "stage != 'IV'", "age > 200"]):
        with pytest.raises(legation.AccessDenied, match="privacy.min_count of 5"):
            call(study.table().where(where))


@pytest.mark.parametrize("first", CALLS)
@pytest.mark.parametrize("with_her_first", [True, False])
def test_no_pair_of_calls_differs_by_her(tmp_path, first, with_her_first):
    study = Study(tmp_path, planted())
    one, other = ("sex == 'F'", "sex == 'F' and age < 100")[:: 1 if with_her_first else -1]
    before = repr(CALLS[first](study.table().where(one)))
    study.restart(planted())
    assert [
        name for name in CALLS if attempt(lambda name=name: CALLS[name](study.table().where(other))) is not None
    ] == []
    assert repr(CALLS[first](study.table().where(one))) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda t: t.where("sex == 'M'").count(), "sex == 'F' and age < 100"),  # with the size of the table
        (lambda t: t.crosstab("sex", "event"), "sex == 'F' and event == 1 and age < 100"),
        (lambda t: t.describe("time", by="sex"), "sex == 'F' and age < 100"),
        (lambda t: t.histogram("bmi", [20, 25, 30, 70]), "25 <= bmi < 60"),
        (lambda t: t.crosstab("sex", "event"), "(sex == 'F' or event == 0) and age < 100"),
        (lambda t: t.crosstab("sex", "arm"), f"sex == 'M' or ({HER} and event == 1)"),
        (lambda t: t.glm("time ~ sex"), "sex == 'F' and age < 100"),
        (lambda t: t.kaplan_meier("time", "event", [500]), "event == 1 and time <= 500 and age < 100"),
        (lambda t: t.describe("stage"), "stage in ['I', 'II', 'III']"),
    ],
    ids=range(9),
)
def test_no_cohort_differs_by_her_from_cells_that_were_shown(study, first, second):
    first(study.table())
    with pytest.raises(legation.AccessDenied):
        study.table().where(second).count()


def test_a_refusal_does_not_tell_whether_she_is_in_a_cohort(study):
    t = study.table()
    for event in (0, 1):
        t.where(f"event == {event}").count()
        for without_her in ("age < 100", "age != 103", "stage != 'IV'"):
            assert attempt(t.where(f"event == {event} and {without_her}").count) is None


def test_cohorts_far_apart_do_not_differ_by_her_within_a_group(study):
    """They differ by many men, and by her."""
    t = study.table()
    t.where("age > 50").describe("time", by="sex")
    sly = t.where("age > 50 and (sex == 'M' and age > 60 or sex == 'F' and age < 100)")
    assert attempt(sly.count) is None
    frame = planted()
    frame.loc[frame.sex == "M", "dose"] = np.arange((frame.sex == "M").sum()) % 7
    study.restart(frame)
    fewer = study.table().where("age > 50 and dose < 4")
    assert np.isnan(fewer.describe("time", by="sex").loc["time", "mean"][["F", "M"]]).all()
    assert attempt(lambda: fewer.glm("time ~ sex")) is None


def test_small_cells_are_hidden_and_their_margins_do_not_give_them_back(study):
    t, frame = study.table(), planted()
    cells, table_one = t.crosstab("stage", "sex"), t.describe(["stage"], by="sex").loc["stage"]
    assert cells.loc["IV"].isna().all() and "hidden" in repr(cells) and "hidden" in cells._repr_html_()
    assert (cells.isna().sum() >= 2).all() and table_one["all"].isna().sum() >= 2
    # Every other way to ask for what was hidden beside her.
    for stage in cells.index[cells.isna().any(axis=1)]:
        assert np.isnan(table_one.loc[stage]).all()
        assert attempt(t.where(f"stage == '{stage}'").count) is None
        assert attempt(t.where(f"stage == '{stage}' and sex == 'F'").count) is None
        assert np.isnan(t.where("sex == 'F'").describe("stage").loc["stage", stage]).all()
    shown = cells.dropna()
    assert len(shown) and shown.equals(
        pd.crosstab(frame.stage, frame.sex)
        .loc[shown.index]
        .astype(float)
        .set_axis(shown.index)
        .set_axis(shown.columns, axis=1)
    )


def test_a_mean_of_zeros_and_ones_is_a_cell(tmp_path):
    t = Study(tmp_path, planted().assign(rare=lambda frame: 1 * (frame.age > 100))).table()
    assert t.describe("rare", by="sex").loc["rare"].loc[["mean", "sd"]].isna().all(axis=None)
    assert attempt(lambda: t.glm("rare ~ 1")) is None and attempt(lambda: t.corr(["rare", "event"])) is None


def test_no_extreme_leaves(study):
    t = study.table()
    assert t.histogram("age", [30, 60, 90, 100, 110]).isna().tolist()[2:] == [True, True]
    assert t.quantiles("age", [0.001, 0.999]).isna().all() and t.quantiles("age", 0.97).item() < 90
    assert not {"min", "max"} & set(t.describe().index.get_level_values(1))
    # Were a filter that keeps every row always answered, the lowest such threshold would be her age.
    assert sum(attempt(t.where(f"age <= {age}").count) is not None for age in range(101, 110)) == 0
    with pytest.raises(legation.InvalidArgument, match="No minimum or maximum"):
        t.quantiles("age", [1])


def test_two_grids_that_differ_by_her(study):
    t = study.table()
    assert not t.histogram("bmi", [0, 25, 70]).isna().any()
    assert t.histogram("bmi", [0, 25, 60]).isna().iloc[1]
    assert t.histogram("bmi", [0, 25, 28, 60]).isna().iloc[1:].any()
    assert not t.kaplan_meier("time", "event", [400]).isna().any(axis=None)
    assert t.kaplan_meier("time", "event", [399]).isna().all(axis=None)
    steps = t.kaplan_meier("time", "event", range(10, 1000, 10)).events.dropna()
    assert len(steps) and steps.min() >= 5


def test_a_model_does_not_fit_her(study):
    t = study.table()
    for formula in ("time ~ stage", "time ~ dose", "dose ~ age"):
        assert attempt(lambda formula=formula: t.glm(formula)) is None
    with pytest.raises(legation.AccessDenied, match="needs 60 complete rows"):
        t.where("age > 82").glm("time ~ age*visits*sex + age*visits*arm")
    for name in ("id", "age + id"):
        with pytest.raises(legation.AccessDenied, match="id or free text"):
            t.glm(f"time ~ {name}")


@pytest.mark.parametrize("sites", [1, 2, 3])
@pytest.mark.parametrize("others", [[], [1], [1, 2, 3]])
def test_no_combination_of_terms_fits_her_or_a_few(tmp_path, sites, others):
    frame = planted(arm="placebo", stage="II")
    frame["dose"] = np.where(frame.arm == "placebo", 0.0, frame.index % 50 + 1)
    frame["planned"] = frame["got"] = (frame.index // 7) % 2
    frame.loc[[0, *others], ["arm", "dose", "got"]] = "placebo", 37, 1
    t = Study(tmp_path, frame, sites).table()
    for formula in ("time ~ arm*dose", "time ~ planned + got"):
        with pytest.raises(legation.AccessDenied, match="tell only a few rows from the rest"):
            t.glm(formula)
    assert t.glm("time ~ arm + dose + got").nobs == 600


SECOND_STEPS = {
    "a model's cell": (
        lambda t: t.glm("time ~ sex*arm"),
        lambda t: t.where("sex == 'F' and arm == 'placebo' and age < 100").describe("time"),
    ),
    "an interval's events": (
        lambda t: t.kaplan_meier("time", "event", [365, 730]),
        lambda t: t.where("time > 365 and time <= 730 and event == 1 and age < 100").count(),
    ),
    "a risk set": (
        lambda t: t.kaplan_meier("time", "event", [365, 730]),
        lambda t: t.where("time > 365 and age < 100").count(),
    ),
    "a missing count": (
        lambda t: t.describe("bmi", by="sex"),
        lambda t: t.where("missing(bmi) and sex == 'F' and age < 100").count(),
    ),
}


@pytest.mark.parametrize("sites", [1, 3])
@pytest.mark.parametrize("name", SECOND_STEPS)
def test_what_an_answer_implies_cannot_be_asked_without_her(tmp_path, name, sites):
    frame, (first, second) = planted(arm="placebo", bmi=np.nan), SECOND_STEPS[name]
    assert attempt(lambda: second(Study(tmp_path / "fresh", frame, sites).table())) is not None
    t = Study(tmp_path / "used", frame, sites).table()
    first(t)
    assert attempt(lambda: second(t)) is None


def test_rows_that_a_model_drops_make_a_cohort(tmp_path):
    t = Study(tmp_path, planted(visits=np.nan, bmi=20).assign(weight=lambda f: f.bmi.mask(f.age > 100) * 3)).table()
    assert np.isnan(t.describe("visits").loc["visits", "missing"]).all()
    t.glm("time ~ bmi")
    for ask in (lambda: t.glm("time ~ visits"), lambda: t.glm("time ~ weight"), lambda: t.corr(["time", "weight"])):
        assert attempt(ask) is None


def test_sums_over_other_sites_do_not_give_her_site_away(tmp_path):
    frame = planted()
    frame.loc[(frame.index % 3 > 0) & (frame.index < 60), "stage"] = "IV"
    for number, order in enumerate(([None, ["s1", "s2"]], [["s1", "s2"], None])):
        study = Study(tmp_path / str(number), frame)
        first, second = (study.table(sites).describe("stage").loc["stage", "IV"].item() for sites in order)
        assert first == (41, 40)[number] and np.isnan(second)


def test_one_more_row_in_a_new_export_is_not_shown(tmp_path):
    study = Study(tmp_path, planted()[1:], 1)
    study.table().describe("age")
    study.restart(planted().sample(frac=1, random_state=0))
    assert attempt(lambda: study.table().describe("age")) is None
    study.restart(patients(620))
    assert study.table().count() == 620


def test_one_patient_with_many_rows_is_no_cohort(tmp_path):
    frame = planted()
    frame.loc[:9, ["id", "age"]] = "P0", 103
    assert attempt(Study(tmp_path, frame, 1).table().where(HER).count) is None


@pytest.mark.parametrize("how", ["flip", "cut", "empty", "remove"])
def test_a_site_that_has_lost_its_history_answers_nothing(tmp_path, how):
    study = Study(tmp_path, planted(), 1)
    study.table().where("sex == 'F'").count()
    harm(tmp_path / "s0/answered", how)
    study.restart(planted())
    with pytest.raises(legation.ConfigError, match="answered is missing or damaged"):
        study.table().count()


def test_the_director_sees_no_site_s_own_sums(tmp_path):
    study = Study(tmp_path, planted())
    assert study.table().count() == 600
    assert not any(np.int64(200).tobytes() in part or np.int64(600).tobytes() in part for part in study.seen)


@given(arrays(np.int64, st.tuples(st.integers(2, 5), st.integers(2, 5)), elements=st.sampled_from([0, 1, 4, 5, 9, 40])))
def test_no_hidden_cell_follows_from_the_margins(sizes):
    none = np.zeros(len(sizes), bool), np.zeros(sizes.shape[1], bool)
    hidden = cells_to_hide(sizes, np.ones(sizes.shape, bool), sizes < 5, none, 5, lambda *_: False)
    assert hidden[sizes < 5].all() and hidden.any() == (sizes < 5).any()
    rows, columns = np.nonzero(hidden)
    sums = np.vstack([rows == np.arange(len(sizes))[:, None], columns == np.arange(sizes.shape[1])[:, None]])
    for cell in np.eye(len(rows)):
        assert np.linalg.matrix_rank(np.vstack([sums, cell])) > np.linalg.matrix_rank(sums)
    for line, is_hidden in [*zip(sizes, hidden, strict=True), *zip(sizes.T, hidden.T, strict=True)]:
        assert is_hidden.all() or not is_hidden.any() or line[is_hidden].sum() >= 5


@given(st.sets(st.integers(0, 999)), st.sets(st.integers(0, 999), max_size=12))
def test_a_sketch_never_overstates_a_difference(rows, changed):
    buckets = buckets_of(np.arange(1000, dtype=np.uint64), 7)
    one, other = (sketches_of(buckets[:, list(own)], np.zeros(len(own), int), 1) for own in (rows, rows ^ changed))
    assert len(changed) - 2 <= rows_apart(one, other[0]).item() <= len(changed)
