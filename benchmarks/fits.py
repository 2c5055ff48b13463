"""Statistics over three sites, beside statsmodels on the pooled table in memory."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import Result, isolated, milliseconds

import legation

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from inquiries import dictionary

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


def run():
    for rows in (100_000, 1_000_000):
        (logistic, cox), (their_logistic, their_cox) = isolated(ours, rows), isolated(theirs, rows)
        case = f"{rows:,} rows × 20 over three sites"
        target = 2 if rows == 1_000_000 else None
        yield Result(f"Logistic regression, {case}", "ms", logistic, "statsmodels", their_logistic, target)
        yield Result(f"Cox regression, {case}", "ms", cox, "statsmodels", their_cox, 1)
