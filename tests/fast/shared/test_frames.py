"""DataFrames travel without pickle, and come back as they were."""

import datetime

import numpy as np
import pandas as pd
import pytest

import legation
from legation_shared.experiments.tensors import pack, unpack

FRAME = pd.DataFrame(
    {
        "x": [1.5, np.nan, 3],
        "n": pd.array([1, None, 2**60 + 1], "Int64"),
        "ok": pd.array([True, None, False], "boolean"),
        "text": ["a", None, "c"],
        "mixed": [1, "b", None],
        "sex": pd.Categorical(["M", None, "F"], ["M", "F"], ordered=True),
        "time": pd.to_datetime(["2024-03-01", None, "2024-05-02"]),
        "zoned": pd.to_datetime(["2024-03-01", None, "2024-05-02"]).tz_localize("Europe/Oslo"),
        "day": [datetime.date(2024, 3, 1), None, datetime.date(2024, 3, 2)],
        "month": pd.period_range("2024-01", periods=3, freq="M"),
        "band": pd.cut([1, 5, 9], [0, 4, 10]),
    }
)


def travelled(value):
    return unpack(b"".join(pack(value)))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME[:0],
        FRAME[[]],
        FRAME[["x", "x"]].set_axis([7, 7, 1]),
        FRAME[["x"]].describe(),
        FRAME.groupby(["band", "sex"], observed=True).agg({"x": ["mean", "count"]}),
    ],
    ids=range(6),
)
def test_a_frame_comes_back(frame):
    pd.testing.assert_frame_equal(travelled({"table": [frame]})["table"][0], frame)


def test_a_series_comes_back_and_an_object_is_refused():
    pd.testing.assert_series_equal(travelled(FRAME.sex.value_counts()), FRAME.sex.value_counts())
    with pytest.raises(legation.InvalidArgument, match="type set cannot be sent"):
        pack(pd.DataFrame({"x": [{1}]}))
