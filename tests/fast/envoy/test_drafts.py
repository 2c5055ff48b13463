"""What `envoy init` writes loads, and means what the data means."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scans import write_nifti, write_series
from support import TESTS

import legation
from legation_envoy.config import load_config
from legation_envoy.loading.descriptor import Recipe
from legation_envoy.loading.template import arguments_for, find_template
from legation_envoy.setup.questions import Questions
from legation_envoy.setup.starter import write_starter

FAULTS = TESTS / "data/tables"


def drafted(tmp_path, data, prompt=None, **answers):
    """The reader that the drafted config builds."""
    path = write_starter(tmp_path / f"site{len(list(tmp_path.glob('site*')))}", str(data), Questions(answers, prompt))
    recipe = Recipe.of(load_config(path), tmp_path, b"")
    build = find_template(recipe.template)
    return build(**arguments_for(build, recipe.written, recipe.guessed))


def whole(reader):
    return next(legation.Dataset(reader.get_dataset()).batches(10**6))


def column(tmp_path, cells, name="x", **answers):
    (tmp_path / "t.csv").write_text(
        f"age;sex;{name}\n" + "".join(f"{50 + at};F;{cell}\n" for at, cell in enumerate(cells))
    )
    return [str(value) for value in whole(drafted(tmp_path, tmp_path / "t.csv", **answers))[name]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["70,5", "80"], ["70.5", "80.0"]),
        (["1.250,5", "980"], ["1250.5", "980.0"]),
        (["1 250", "12\u00a0400"], ["1250.0", "12400.0"]),
        (["1,250,000", "1,250"], ["1250000.0", "1250.0"]),
        (["12 %", "7.5%"], ["12.0", "7.5"]),
        (["61", "NULL", ".", "-nan", "-99", "47"], ["61.0", "nan", "nan", "nan", "nan", "47.0"]),
        (["29.05.2017", "01.02.2018"], ["2017-05-29", "2018-02-01"]),
        (["05/29/2017 10:00", "01/02/2018 11:00"], ["2017-05-29", "2018-01-02"]),
        (["1 Mar 2024", ""], ["2024-03-01", "NaT"]),
        (["20240301", "20240303"], ["2024-03-01", "2024-03-03"]),
        (["0E8", "A12", "B7"], ["0E8", "A12", "B7"]),
        (["Oslo", "TRUE", "Lima"], ["Oslo", "TRUE", "Lima"]),
        (["0150", "7030"], ["0150", "7030"]),
        (["no", "yes", "No", "none", "null"], ["no", "yes", "no", "none", ""]),
        (["a: #b", "a: #b", "[c\u2028]", "~"], ["a: #b", "a: #b", "[c\u2028]", "~"]),
    ],
    ids=lambda cells: cells[0],
)
def test_it_spots_what_a_column_holds(tmp_path, cells, expected):
    assert column(tmp_path, cells) == expected


@pytest.mark.parametrize(
    ("cells", "option", "answers"),
    [
        (["1.250", "980"], "decimal", {",": "1250.0", ".": "1.25"}),
        (["01/02/2024", "03/04/2024"], "first", {"day": "2024-02-01", "month": "2024-01-02"}),
        (["24-03-15", "23-11-02"], "first", {"year": "2024-03-15", "day": "2015-03-24"}),
        (["<5", "7", "9"], "mixed", {"missing": "nan", "text": "<5"}),
        (["malignnat", "malignant", "malignant"], "similar", {"misspelt": "malignant", "levels": "malignnat"}),
    ],
)
def test_it_asks_what_is_ambiguous(tmp_path, cells, option, answers):
    with pytest.raises(legation.ConfigError, match=f'"x" .*{cells[0]}.*--{option}'):
        column(tmp_path, cells)
    for answer, expected in answers.items():
        assert column(tmp_path, cells, **{option: answer})[0] == expected
        assert column(tmp_path, cells, prompt=lambda question, answer=answer: answer)[0] == expected


def test_serial_dates_a_row_of_units_and_a_stray_full_stop(tmp_path):
    assert column(tmp_path, [45355, 45356.5], "visit_date") == ["2024-03-04", "2024-03-05"]
    assert column(tmp_path, ["flu.", "flu.", "flu"], similar="misspelt") == ["flu"] * 3
    (tmp_path / "t.csv").write_text("id,age,weight\n,years,kg\nP1,50,70\nP2,60,80\n")
    assert whole(drafted(tmp_path, tmp_path / "t.csv"))["age"].tolist() == [50, 60]


@pytest.mark.parametrize(
    ("first", "last", "rows"),
    [("", "UKE 021,,\n", 21), ("", ",420,20\n", 20), ("P0,<5,<0.01\n", "", 21), ("", "Mean,21,1\nSD,5.9,0\n", 20)],
)
def test_only_stray_rows_are_skipped(tmp_path, first, last, rows):
    body = "".join(f"UKE {n:03},{2 * n},1\n" for n in range(1, 21))
    (tmp_path / "t.csv").write_text(f"id,Age of patient,dose\n{first}{body}{last}")
    assert whole(drafted(tmp_path, tmp_path / "t.csv", mixed="missing"))["Age of patient"].dtype == float
    assert len(drafted(tmp_path, tmp_path / "t.csv", mixed="missing").get_dataset()) == rows


def test_ids_totals_and_targets(tmp_path):
    assert drafted(tmp_path, FAULTS / "ids.csv").features == ["age"]
    assert whole(drafted(tmp_path, FAULTS / "totals.csv"))["age"].tolist() == [50, 60, 70]
    assert whole(drafted(tmp_path, FAULTS / "dates-int.csv"))[0].tolist() == [[19783], [19785], [19787]]
    assert whole(drafted(tmp_path, FAULTS / "thousands-en.csv", decimal="."))[0][:, 1].tolist() == [1250, 980, 12400]
    with pytest.raises(legation.ConfigError, match="--encoding"):
        drafted(tmp_path, FAULTS / "cp1252b.csv")
    assert whole(drafted(tmp_path, FAULTS / "cp1252b.csv", encoding="cp1252"))["Bem"] == ["gut – ja"]
    one, other = (drafted(tmp_path, FAULTS / f"label{codes}.csv", target="status") for codes in ("01", "12"))
    assert one.vocabularies["classes"].digest != other.vocabularies["classes"].digest


def test_one_table_in_four_formats_gives_one_dictionary(tmp_path):
    frame = pd.DataFrame({"pid": [1, 2, 3], "age": [50.5, None, 70], "sex": list("FMF")})
    frame["seen"] = pd.to_datetime(["2024-03-01", "2024-03-02", None])
    frame.to_csv(tmp_path / "t.txt", sep="\t", decimal=",")
    frame[frame.columns[::-1]].to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    frame.to_parquet(tmp_path / "t.parquet")
    with closing(sqlite3.connect(tmp_path / "t.sqlite")) as database:
        frame.to_sql("my table", database, index=False)
    first, *others = (drafted(tmp_path, tmp_path / f"t.{suffix}") for suffix in ("txt", "xlsx", "parquet", "sqlite"))
    for other in others:
        assert other.vocabularies == first.vocabularies
        frames = (legation.Dataset(reader.get_dataset()).to_pandas() for reader in (first, other))
        pd.testing.assert_frame_equal(*frames, check_like=True)


def test_volumes_text_and_labels(tmp_path):
    for number in range(8):
        write_nifti(tmp_path / f"brain/imagesTr/{number}.nii.gz")
        write_nifti(tmp_path / f"brain/labelsTr/{number}.nii.gz")
        write_series(tmp_path / f"ct/p{number}/study", np.zeros((2, 2, 2)), patient=str(number))
        for folder in ("arrays", "photos", "notes"):
            (tmp_path / folder).mkdir(exist_ok=True)
        np.save(tmp_path / f"arrays/v{number}.npy", np.zeros((12, 2, 2)))
        Image.new("L", (1, 1)).save(tmp_path / f"photos/{number}.png")
        (tmp_path / f"notes/{number}.txt").write_text("Seen today, well.\nSent home, on foot.\n")
    (tmp_path / "photos/t.csv").write_text("dx,image\n" + "".join(f"{n % 2},{n}.png\n" for n in range(8)))
    (tmp_path / "t.jsonl").write_text('{"text": "a"}\n' * 8)
    cases = {"brain": {}, "ct": {}, "arrays": {"npy": "one"}, "photos": {}, "notes": {"per": "file"}, "t.jsonl": {}}
    assert [len(drafted(tmp_path, tmp_path / name, **cases[name]).get_dataset()) for name in cases] == [8] * 6
    assert whole(drafted(tmp_path, tmp_path / "photos"))[1].tolist() == [0, 1] * 4
    assert len(drafted(tmp_path, tmp_path / "notes/0.txt").get_dataset()) == 2
    (tmp_path / "t.sav").write_bytes(b"$FL2")
    for name, expected in (("arrays", "one sample, or many"), ("t.sav", "Export it as CSV")):
        with pytest.raises(legation.ConfigError, match=expected):
            drafted(tmp_path, tmp_path / name)


@pytest.mark.parametrize(("yes", "no"), [("ja", "nein"), ("Yes", "No"), ("J", "N"), ("oui", "non")])
def test_yes_is_drafted_as_the_second_level_and_so_as_the_event(tmp_path, yes, no):
    (tmp_path / "t.csv").write_text(f"age,died\n50,{yes}\n60,{no}\n70,{yes}\n")
    config = load_config(write_starter(tmp_path / "site", str(tmp_path / "t.csv"), Questions({}, None)))
    assert config.params["columns"]["died"]["levels"] == [no, yes]


def test_text_files_in_folders_are_all_served_however_their_names_end(tmp_path):
    for name in ("a/1.txt", "b/2.TXT", "b/3.txt.gz"):
        (path := tmp_path / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(name.encode()) if name.endswith("gz") else name.encode())
    assert sorted(whole(drafted(tmp_path, tmp_path / "notes", per="file"))) == ["a/1.txt", "b/2.TXT", "b/3.txt.gz"]
