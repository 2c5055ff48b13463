"""Several datasets from one source."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scans import write_nifti, write_series

import legation
from legation_envoy.config import ShardConfig, Split
from legation_envoy.loading.splitting import divide
from legation_shared.config import validate
from legation_shared.data.reading import RowReader


def parts(dataset, by, **shares):
    found = divide(RowReader(dataset), Split(shares or {"val": 0.5}, by))
    return {name: part.tolist() for name, part in found.items()}


@given(st.lists(st.integers(0, 200), max_size=50), st.randoms())
def test_a_patient_keeps_to_one_side_as_rows_are_added(added, random):
    def sides(patients):
        found = parts(legation.ArrayDataset(patient=patients), "patient", val=0.3, test=0.2)
        assert sorted(row for part in found.values() for row in part) == list(range(len(patients)))
        return {name: {int(patients[row]) for row in part} for name, part in found.items()}

    more = [*range(40), *added]
    random.shuffle(more)
    before, after = sides(list(range(40))), sides([f"{patient:05}" for patient in more])
    assert all(before[name] <= after[name] for name in before)
    assert sum(map(len, after.values())) == len(set(more))


def test_the_sides_never_change_between_releases():
    assert parts(legation.ArrayDataset(p=list("abcdefgh")), "p")["val"] == [1, 2, 3, 4, 5]
    assert parts(np.arange(10), None, val=0.2)["val"] == [2, 7]
    assert {name: len(part) for name, part in parts(np.arange(9000), None, val=0.2, test=0.1).items()} == {
        "train": 6300,
        "val": 1800,
        "test": 900,
    }


def test_by_a_column_a_pattern_or_a_tag(tmp_path):
    rows = "".join(f"{name},{name}_{visit},{visit},0\n" for name in "abcdefgh" for visit in "12")
    (tmp_path / "t.csv").write_text(f"patient,file,age,y\n{rows}")
    (tmp_path / "t.jsonl").write_text("".join(f'{{"patient": "{name}", "x": 1}}\n' * 2 for name in "abcdefgh"))
    for name in "abcdefgh":
        for visit in "12":
            write_nifti(tmp_path / f"nifti/{name}_{visit}.nii")
            write_series(tmp_path / f"dicom/{name}{visit}", np.zeros((1, 2, 2)), patient=name)
    labels = {"path": tmp_path / "t.csv", "file": "file", "target": "y"}
    cases = [
        (legation.readers.Table(tmp_path / "t.csv", ["age"], "y"), "Patient"),
        (legation.readers.Text(tmp_path / "t.jsonl", "x"), "patient"),
        (legation.readers.Volumes(tmp_path / "nifti"), "^(.)_"),
        (legation.readers.Volumes(tmp_path / "nifti", labels=labels), "patient"),
        (legation.readers.Volumes(tmp_path / "dicom"), "PatientID"),
    ]
    expected = parts(legation.ArrayDataset(p=list("aabbccddeeffgghh")), "p")
    assert [parts(reader.get_dataset(), by) for reader, by in cases] == [expected] * 5
    with pytest.raises(legation.ConfigError, match="not found in the name a_1.nii"):
        parts(cases[2][0].get_dataset(), "patient")
    with pytest.raises(legation.ConfigError, match="by: patient"):
        parts(legation.readers.Table(tmp_path / "t.csv", {"patient": "id"}).get_dataset(), None)


@pytest.mark.parametrize(
    ("data", "by", "expected"),
    [
        ({"p": ["a", ""]}, "p", "sample 2 lacks"),
        ({"p": [1.0, np.nan]}, "p", "sample 2 lacks"),
        ({"p": [1, 1]}, "p", "empty"),
        ({"pat": [1]}, "pt", "Did you"),
    ],
)
def test_keys_that_cannot_divide_are_refused(data, by, expected):
    with pytest.raises(legation.ConfigError, match=expected):
        parts(legation.ArrayDataset(data), by)


@pytest.mark.parametrize(
    "split", [0.2, {"val": 20}, {"by": "id"}, {"val": 0.6, "test": 0.4}, {"train": 0.7, "val": 0.2}]
)
def test_a_wrong_split_is_refused(split):
    with pytest.raises(legation.ConfigError, match="split: .*as in"):
        validate(ShardConfig, {"template": "a.B", "split": split}, "config")
