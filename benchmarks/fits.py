"""Statistics over three sites, beside statsmodels on the pooled table in memory."""

import itertools
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import Result, isolated, milliseconds

import legation
from legation_envoy.statistics.history import History

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from inquiries import Study, attempt, dictionary, patients

NAMES = [f"x{number}" for number in range(20)]
TERMS = " + ".join(NAMES)


def wide(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 20)) + random.normal(size=(rows, 1)) / 2, columns=NAMES)
    risk = np.exp(frame.to_numpy() @ random.normal(0, 0.2, 20))
    frame["y"] = (random.random(rows) < risk / (1 + risk)).astype(int)
    return frame.assign(time=np.ceil(random.exponential(1000 / risk).clip(max=3650)))


@contextmanager
def federated(frame):
    with tempfile.TemporaryDirectory() as folder:
        sites = {}
        for at, name in enumerate("abc"):
            frame[at::3].to_parquet(path := f"{folder}/{name}.parquet")
            sites[name] = {"template": "legation.readers.Table", "params": {"path": path, "columns": dictionary(frame)}}
        with legation.LocalFederation(sites) as fed:
            table = fed.table()
            table.count()  # the sites take their tables from their loaders
            yield table


def ours(rows):
    with federated(wide(rows)) as table:
        logistic = milliseconds(lambda: table.glm(f"y ~ {TERMS}", "binomial"))
        return logistic, milliseconds(lambda: table.cox("time", "y", TERMS), 3)


def theirs(rows):
    """With arrays ready made, and the faster of its two logistic fits."""
    frame = wide(rows)
    x, y, times = frame[NAMES].to_numpy(), frame.y.to_numpy(), frame.time.to_numpy()
    design = sm.add_constant(x)
    newton = milliseconds(lambda: sm.Logit(y, design, check_rank=False).fit(disp=0).bse, 3)
    irls = milliseconds(lambda: sm.GLM(y, design, sm.families.Binomial()).fit().bse, 1)
    cox = milliseconds(lambda: sm.PHReg(times, x, y, strata=np.arange(rows) % 3, ties="efron").fit().bse, 1)
    return min(newton, irls), cox


def describing(columns):
    """Each time for a cohort that has not been asked about."""
    frame = patients(10_000).join(wide(10_000)[NAMES[: columns - 8]])
    with federated(frame) as table:
        ages = itertools.count(30, 2)
        return milliseconds(lambda: table.where(f"age > {next(ages)}").describe(by="arm"), 9)


def checking():
    """The time that one Table 1 spends comparing its sets with those of 10,000 answered questions."""
    random, spent, compare = np.random.default_rng(0), [], History.compare

    def timed(*arguments):
        start = time.perf_counter()
        findings = compare(*arguments)
        spent[-1] += time.perf_counter() - start
        return findings

    History.compare = timed
    with tempfile.TemporaryDirectory() as folder:
        table, answered = Study(Path(folder), patients(10_000), sites=1).table(), 0
        while answered < 10_000:
            spent.append(0)
            age, days = random.integers(30, 70), random.integers(0, 600)
            cohort = table.where(f"{age} <= age < {age + random.integers(8, 40)} and time > {days}")
            call = cohort.describe if answered % 10 == 9 else partial(cohort.crosstab, "sex", "stage")
            answered += attempt(call) is not None
    return 1000 * max(spent[-200:])


def run():
    for rows in (10_000, 1_000_000):
        (logistic, cox), (their_logistic, their_cox) = isolated(ours, rows), isolated(theirs, rows)
        is_large = rows > 10_000
        case = f"{rows:,} rows × 20 over three sites"
        yield Result(
            f"Logistic regression, {case}", "ms", logistic, "statsmodels", their_logistic, 2 if is_large else None
        )
        yield Result(f"Cox regression, {case}", "ms", cox, "statsmodels", their_cox, 1 if is_large else None)
    for columns in (8, 20):
        yield Result(f"`describe` by group, 10,000 rows × {columns}", "ms", isolated(describing, columns), at_most=100)
    yield Result(
        "Checking a question against 10,000 earlier ones, the slowest of 200", "ms", isolated(checking), at_most=50
    )
