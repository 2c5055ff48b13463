"""Answers equal those from the pooled rows. The real data are public, and ship with statsmodels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from inquiries import Study, patients

import legation

PATIENTS = patients()
FAMILIES = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson}


@pytest.fixture(params=[1, 2, 3], ids=lambda count: f"{count} sites")
def sites(request):
    return request.param


def assert_fit(fit, names, params, bse):
    assert list(fit.params.index) == list(names)
    np.testing.assert_allclose(fit.params, params, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(fit.bse, bse, rtol=1e-6)


def assert_glm(table, frame, formula, family):
    fit, pooled = table.glm(formula, family), smf.glm(formula, frame, family=FAMILIES[family]()).fit(tol=1e-13)
    assert_fit(fit, pooled.params.index, pooled.params, pooled.bse)
    np.testing.assert_allclose(fit.conf_int(), pooled.conf_int(), rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(fit.pvalues, pooled.pvalues, atol=1e-6)
    assert (fit.nobs, fit.dropped) == (pooled.nobs, len(frame) - pooled.nobs)


def test_table_one(tmp_path, sites):
    table = Study(tmp_path, PATIENTS, sites).table()
    found, groups = table.describe(by="arm"), PATIENTS.groupby("arm", observed=True)
    assert list(found.columns) == ["all", "placebo", "drug"] and table.count() == 900
    for name in ("age", "bmi", "event"):
        np.testing.assert_allclose(found.loc[name, "mean"], [PATIENTS[name].mean(), *groups[name].mean()], rtol=1e-13)
        np.testing.assert_allclose(found.loc[name, "sd"], [PATIENTS[name].std(), *groups[name].std()], rtol=1e-13)
    gaps = PATIENTS.bmi.isna()
    assert found.loc["bmi", "missing"].tolist() == [gaps.sum(), *gaps.groupby(PATIENTS.arm, observed=True).sum()]
    expected = pd.crosstab(PATIENTS.stage, PATIENTS.arm).to_numpy()
    assert found.loc["stage"].to_numpy()[:, 1:].tolist() == [*expected.tolist(), [0, 0]]
    assert table.crosstab("stage", "arm").to_numpy().tolist() == expected.tolist()
    assert table.crosstab("event", "sex").loc[1, "M"] == ((PATIENTS.event == 1) & (PATIENTS.sex == "M")).sum()
    assert "<td>900</td>" in found._repr_html_()


def test_histograms_quantiles_and_correlations(tmp_path, sites):
    frame = PATIENTS.assign(far=1e9 + PATIENTS.time, skewed=np.exp(PATIENTS.bmi / 2), ties=PATIENTS.visits - 1)
    table = Study(tmp_path, frame, sites).table()
    for name, bins in (("age", [50, 60, 70]), ("age", [0, 40, 55, 200]), ("bmi", [20, 25.5, 30])):
        assert table.histogram(name, bins).tolist() == np.histogram(frame[name].dropna(), bins)[0].tolist()
    for name in ("age", "far", "skewed", "ties"):
        found = table.quantiles(name, [0.75, 0.25, 0.5])
        low, high = (frame[name].quantile(found.index + by).to_numpy() for by in (-0.015, 0.015))
        assert ((low - 1e-6 <= found) & (found <= high + 1e-6)).all(), name
    expected = frame[["age", "bmi", "far"]].dropna().corr()
    np.testing.assert_allclose(table.corr(["age", "bmi", "far"]), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ age + stage + age:sex", "binomial"),
        ("event ~ bmi:sex + arm*C(stage)", "binomial"),
        ("event ~ 1", "binomial"),
        ("visits ~ (age + bmi)*arm + arm:sex", "poisson"),
        ("bmi ~ age*time + stage + event", "gaussian"),
    ],
)
def test_formulas_mean_what_they_mean_to_statsmodels(tmp_path, sites, formula, family):
    assert_glm(Study(tmp_path, PATIENTS, sites).table(), PATIENTS, formula, family)


def test_a_level_that_the_filter_rules_out_is_dropped(tmp_path):
    rest = PATIENTS[PATIENTS.stage != "I"].astype({"stage": str})
    assert_glm(Study(tmp_path, PATIENTS).table().where("stage != 'I'"), rest, "event ~ stage + age", "binomial")


def test_regressions_on_real_data(tmp_path, sites):
    fair, health = sm.datasets.fair.load_pandas().data, sm.datasets.randhie.load_pandas().data
    fair = fair.assign(any=(fair.affairs > 0).astype(int), religious=fair.religious.astype(int).astype("category"))
    assert_glm(Study(tmp_path / "a", fair, sites).table(), fair, "any ~ age + yrs_married + religious", "binomial")
    table = Study(tmp_path / "b", health, sites).table()
    for family in ("poisson", "gaussian"):
        assert_glm(table, health, "mdvis ~ lncoins + idp + lpi + physlm + disea + hlthp", family)


def assert_cox(table, frame, formula, sites):
    frame = frame.assign(site=np.arange(len(frame)) % sites).dropna(subset=["bmi"] if "bmi" in formula else [])
    model = smf.phreg(
        f"time ~ {formula}", frame, status=frame.event.to_numpy(), strata=frame.site.to_numpy(), ties="efron"
    )
    pooled = model.fit(tol=1e-12)
    assert_fit(table.cox("time", "event", formula), model.exog_names, pooled.params, pooled.bse)


def test_cox(tmp_path, sites):
    tied = PATIENTS.assign(time=PATIENTS.time // 100)
    assert_cox(Study(tmp_path / "a", tied, sites).table(), tied, "age*arm + stage + bmi", sites)
    heart = sm.datasets.heart.load_pandas().data.rename(columns={"survival": "time", "censors": "event"})
    assert_cox(Study(tmp_path / "b", heart, sites).table(), heart, "age", sites)
    marrow = pd.read_csv(Path(sm.duration.__file__).parent / "tests/results/bmt.csv")
    marrow = marrow.rename(columns={"T": "time", "Status": "event"}).astype({"Group": "category"})
    assert_cox(Study(tmp_path / "c", marrow, sites).table(), marrow, "Group", sites)


@pytest.mark.parametrize(("formula", "family"), [("event ~ age*sex", "binomial"), ("time ~ age + sex", "gaussian")])
def test_columns_near_a_billion(tmp_path, formula, family):
    """statsmodels loses digits there itself, so it gets the columns without their offset."""
    table = Study(tmp_path, PATIENTS.assign(age=PATIENTS.age + 1e9, time=PATIENTS.time + 1e9)).table()
    pooled = smf.glm(formula, PATIENTS, family=FAMILIES[family]()).fit(tol=1e-13)
    shift = np.eye(len(pooled.params))
    shift[0, 2] = -1e9
    if family == "binomial":
        shift[1, 3] = -1e9
    params = shift @ pooled.params + np.eye(len(shift))[0] * 1e9 * (family == "gaussian")
    bse = np.sqrt(np.diag(shift @ pooled.cov_params().to_numpy() @ shift.T))
    assert_fit(table.glm(formula, family), pooled.params.index, params, bse)
    np.testing.assert_allclose(table.describe("age").loc["age", "sd"], PATIENTS.age.std(), rtol=1e-12)
    assert_cox(table, PATIENTS, "age + sex", 3)


@pytest.mark.parametrize("is_on_the_grid", [True, False])
def test_survival_curves_and_the_log_rank_test(tmp_path, sites, is_on_the_grid):
    frame = patients(2400)
    frame = frame.assign(time=np.ceil(frame.time / 365) * 365) if is_on_the_grid else frame
    times = [365, 730, 1095]
    curves = Study(tmp_path, frame, sites).table().kaplan_meier("time", "event", times, by="stage")
    for stage, rows in frame.groupby("stage", observed=True):
        pooled = sm.SurvfuncRight(rows.time, rows.event)
        at = pooled.surv_times.searchsorted(times, "right") - 1
        np.testing.assert_allclose(
            curves.survival[stage], pooled.surv_prob[at], atol=1e-12 if is_on_the_grid else 0.005
        )
        np.testing.assert_allclose((curves.upper - curves.lower)[stage], 3.92 * pooled.surv_prob_se[at], rtol=0.02)
    statistic, pvalue = sm.duration.survdiff(
        frame.time, frame.event, frame.stage.cat.codes, strata=np.arange(2400) % sites
    )
    np.testing.assert_allclose([curves.statistic, curves.pvalue], [statistic, pvalue], atol=1e-12, rtol=1e-9)
    assert [line.get_ydata()[1] for line in curves.plot().lines] == curves.survival[:, 365].tolist()


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        (lambda t: t.glm("old ~ age + sex", "binomial"), "separation: age"),
        (lambda t: t.glm("partly ~ stage + age", "binomial"), r"separation: stage\[T.III\]"),
        (lambda t: t.glm("none ~ stage + age", "poisson"), r"separation: stage\[T.III\]"),
        (lambda t: t.cox("time", "partly", "stage + age"), "separation"),
        (lambda t: t.glm("event ~ age + time + total + sex", "binomial"), "age, time, total are collinear"),
        (lambda t: t.glm("event ~ far + farther"), "far, farther are collinear"),
        (lambda t: t.glm("event ~ age + same"), "same is constant"),
        (lambda t: t.cox("time", "event", "age + site"), "site is constant within each site"),
        (lambda t: t.where("sex == 'F'").glm("event ~ sex"), "one level"),
        (lambda t: t.glm("visits ~ age", "binomial"), "not binomial"),
        (lambda t: t.cox("time", "visits", "age"), "other numbers than 0 and 1"),
    ],
    ids=range(11),
)
def test_a_fit_that_does_not_exist_is_a_message(tmp_path, ask, expected):
    frame = PATIENTS.assign(old=1 * (PATIENTS.age > 60), total=0.1 * PATIENTS.age + PATIENTS.time / 3, same=0.1)
    frame = frame.assign(far=1e9 + frame.total, farther=1e9 + frame.total + 0.3, site=np.arange(900) % 3 * 10)
    frame = frame.assign(partly=frame.event * (frame.stage != "III"), none=frame.visits * (frame.stage != "III"))
    with pytest.raises(legation.InvalidArgument, match=expected):
        ask(Study(tmp_path, frame).table())


def test_a_fit_that_does_not_converge_is_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr("legation_director.statistics.models._MOST_GUESSES", 2)
    with pytest.raises(legation.InvalidArgument, match="did not converge"):
        Study(tmp_path, PATIENTS).table().glm("event ~ age + stage", "binomial")


def test_an_ordinary_study_of_thirty_questions(tmp_path, sites):
    t = Study(tmp_path, patients(1500, seed=1), sites).table()
    adults, women, older = t.where("age >= 18"), t.where("sex == 'F'"), t.where("age > 65")
    late = t.where("stage in ['II', 'III'] and age >= 40")
    answers = [
        t.count(),
        adults.count(),
        t.describe(),
        adults.describe(by="arm"),
        t.describe(by="stage"),
        t.crosstab("sex", "stage"),
        t.crosstab("arm", "event"),
        t.histogram("age", [30, 40, 50, 60, 70, 80, 90]),
        t.histogram("bmi", [10, 20, 25, 30, 50]),
        t.quantiles("age"),
        t.quantiles("bmi", [0.1, 0.5, 0.9]),
        t.corr(["age", "bmi", "visits"]),
        t.glm("event ~ arm", "binomial").summary(),
        t.glm("event ~ arm + age + sex + stage", "binomial").summary(),
        t.glm("event ~ arm + age + sex + stage + bmi", "binomial").summary(),
        t.glm("bmi ~ age + sex").summary(),
        t.glm("visits ~ arm*stage", "poisson").summary(),
        t.kaplan_meier("time", "event", [365, 730, 1095]),
        t.kaplan_meier("time", "event", [365, 730, 1095], by="arm"),
        t.cox("time", "event", "arm + age + stage").summary(),
        women.count(),
        t.where("not sex == 'F'").count(),
        women.describe(["age", "bmi", "stage"], by="arm"),
        women.cox("time", "event", "arm + age").summary(),
        older.crosstab("arm", "stage"),
        t.where("age <= 65").glm("event ~ arm + bmi", "binomial").summary(),
        t.where("age >= 66").kaplan_meier("time", "event", [500, 1000], by="arm"),
        late.describe(["age", "sex"], by="arm"),
        late.cox("time", "event", "arm + stage").summary(),
        t.where("bmi >= 30 or age > 80").count(),
    ]
    assert len(answers) == 30
    # Judged by itself, one of two sites has only a few deaths after day 1,000 among its older patients.
    with_hidden_cells = [at for at, answer in enumerate(answers) if np.isnan(np.asarray(answer, float)).any()]
    assert with_hidden_cells == ([26] if sites == 2 else [])


def test_a_hidden_time_does_not_bend_the_curve(tmp_path):
    from statsmodels.duration.survfunc import SurvfuncRight

    times = np.repeat([1, 1, 2, 2, 3, 3], [3, 200, 120, 60, 90, 127])
    frame = pd.DataFrame({"time": times, "event": np.repeat([1, 0] * 3, [3, 200, 120, 60, 90, 127]), "row": range(600)})
    curve = Study(tmp_path, frame).table().kaplan_meier("time", "event", [1, 2, 3])
    exact = SurvfuncRight(frame.time, frame.event).surv_prob
    assert np.isnan(curve.survival[1]) and "A time is hidden" in repr(curve)
    np.testing.assert_allclose(curve.survival[1:], exact[1:], atol=0.002)


def test_a_constant_outcome_is_no_fit_and_huge_numbers_have_quantiles(tmp_path):
    frame = patients(600).assign(same=3.3, stamp=np.linspace(1.7e18, 1.8e18, 600))
    t = Study(tmp_path, frame).table()
    with pytest.raises(legation.InvalidArgument, match="same in every row"):
        t.glm("same ~ age")
    assert t.quantiles("stamp", [0.5]).item() == pytest.approx(1.75e18, rel=1e-3)
