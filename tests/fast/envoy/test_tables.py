"""Tables as sites export them: read as they are meant, or refused by row."""

import datetime
import gzip
import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS, assert_same

import legation
from legation import readers

FAULTS = TESTS / "data/tables"
EXPORT = """Klinikum Nord, Export
PatNr;Alter;Geschlecht;stage;Aufnahme;Kosten
007;61;weiblich;II;29.05.2017;1.250,5
008;-99;Männlich ;NA;01.02.2018 08:30;980
009;.;;I;;12.400
"""
COLUMNS = {
    "patient_id": {"from": "PatNr", "type": "id"},
    "age": {"from": "Alter", "range": [0, 110], "missing": [-99, "."], "unit": "years"},
    "sex": {"from": "Geschlecht", "levels": {"weiblich": "F", "männlich": "M"}},
    "stage": {"levels": ["I", "II", "III"]},
    "admitted": {"from": "Aufnahme", "date": "%d.%m.%Y"},
    "cost": {"from": "Kosten"},
}
ROWS = {
    "patient_id": ["007", "008", "009"],
    "age": np.array([61, np.nan, np.nan]),
    "sex": ["F", "M", ""],
    "stage": ["II", "", "I"],
    "admitted": np.array(["2017-05-29", "2018-02-01", "NaT"], "datetime64[D]"),
    "cost": np.array([1250.5, 980, 12400]),
}


def whole(path, *arguments, **options):
    return next(readers.table(path, *arguments, **options).batches(10**6))


def read(tmp_path, text, *arguments, **options):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return whole(tmp_path / "t.csv", *arguments, **options)


def refusal(path, *arguments, **options):
    with pytest.raises(legation.ConfigError) as caught:
        readers.table(path, *arguments, **options)
    return str(caught.value)


def test_a_dictionary_maps_an_export_to_the_study(tmp_path):
    assert_same(read(tmp_path, EXPORT, COLUMNS, thousands="."), ROWS)
    frame = readers.table(tmp_path / "t.csv", COLUMNS, thousands=".").to_pandas()
    assert list(frame.stage.cat.categories) == ["I", "II", "III"]
    assert frame.isna().sum().tolist() == [0, 2, 1, 1, 1, 0]


def test_levels_become_one_hot_features_by_name_and_ids_never_do(tmp_path):
    text = "id,sex,age,y,note\n1,F,50,yes,a\n2,m,,no,b\n3,,70,YES,c\n"
    columns = {"sex": {"levels": ["M", "F"]}, "id": "id", "note": "text", "y": {"levels": ["no", "yes"]}, "age": {}}
    x, y = read(tmp_path, text, columns, "y", missing=-1)
    assert x.tolist() == [[50, 0, 1], [-1, 1, 0], [70, -1, -1]] and y.tolist() == [1, 0, 1]
    assert readers.Table(tmp_path / "t.csv", columns, "y", missing=0).features == ["age", "sex=M", "sex=F"]
    dataset = readers.table(tmp_path / "t.csv", columns, "y", missing=0)
    assert list(dataset.to_pandas()) == ["sex", "age", "y"] and dataset.labels().tolist() == [1, 0, 1]
    assert pickle.loads(pickle.dumps(dataset)).labels().tolist() == [1, 0, 1]
    assert 'line 3, data row 2: "age" is empty' in refusal(tmp_path / "t.csv", columns, "y")


def test_every_wrong_cell_is_told_at_once(tmp_path):
    wrong = EXPORT.replace("61", "161").replace("II;", "IV;").replace("01.02", "30.02").replace(";I;", ";IV;")
    (tmp_path / "t.csv").write_text(wrong.replace("980", "9.80"))
    said = refusal(tmp_path / "t.csv", COLUMNS, thousands=".")
    for expected in (
        "has 4 problems",
        "t.csv, line 3, data row 1: \"Alter\" is '161'; expected 0 to 110",
        "line 3, data row 1: \"stage\" is 'IV'; expected one of i, ii, iii",
        "Also in line 5.",
        "line 4, data row 2: \"Aufnahme\" is '30.02.2018 08:30'",
        "line 4, data row 2: \"Kosten\" is '9.80'",
    ):
        assert expected in said


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"level": ["a"]}, 'Did you mean "levels"'),
        ({"type": "numbr"}, 'Did you mean "number"'),
        ({"type": "id", "range": [0, 1]}, "does not go with"),
        ({"levels": ["a", "A"]}, "twice"),
        ({"levels": "a, b"}, "as a list"),
        ({"levels": ["a"], "missing": "A"}, "both as a level and as missing"),
        ({"range": [5, 1]}, "lowest and the highest"),
        ({"range": "05"}, "lowest and the highest"),
        ({"date": "dd.mm.yyyy"}, "a format with a year"),
        ({"from": "ag"}, 'Did you mean "age"'),
    ],
)
def test_a_wrong_entry_is_refused(entry, expected):
    assert expected in refusal(FAULTS / "int-full.csv", {"x": entry})


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("thousands-de", {"target": "y"}, "line 2, data row 1: \"platelets\" is '250.000', where"),
        ("thousands-en", {"target": "y"}, 'thousands: ","'),
        ("thousands-en", {"target": "y", "decimal": ","}, "could mark thousands or decimals"),
        ("totals", {}, "line 5, data row 4 looks like a row of totals"),
        ("short-row", {"target": "y", "missing": 0}, "line 3 has 3 cell(s), where the header has 4"),
        ("class-typo", {"target": "dx"}, "line 4, data row 3: \"dx\" is 'malignnat'"),
        ("class-typo", {"target": "dx"}, "line 7, data row 6: \"dx\" is 'benig'"),
        ("class-typo", {"target": "dx", "classes": ["benign", "malignant"]}, "line 7, data row 6"),
        ("class-na", {"target": "dx"}, "line 4, data row 3: \"dx\" is 'NA'; expected a target"),
        ("ids", {"target": "y"}, "is '100000001'; float32 would round that"),
        ("dates-int", {"target": "y"}, "is '20240301'; float32 would round that"),
        ("ids-long", {"columns": {"patient_id": {}}}, "would be rounded"),
        ("cp1252b", {}, "Set encoding"),
    ],
)
def test_what_was_misread_is_refused_by_row(name, options, expected):
    assert expected in refusal(FAULTS / f"{name}.csv", **options)


@pytest.mark.parametrize(
    ("name", "options", "column", "expected"),
    [
        ("thousands-de", {"thousands": "."}, "platelets", [250_000, 1250, 980]),
        ("thousands-de", {"thousands": ""}, "platelets", [250, 1.25, 980]),
        ("thousands-en", {"thousands": ","}, "cost", [1250, 980, 12_400]),
        ("totals", {"skip": "total"}, "age", [50, 60, 70]),
        ("totals", {"skip": []}, "age", [50, 60, 70, 180]),
        ("repeat-header", {}, "sex", ["F", "M"]),
        ("na-text", {}, "stage", ["", "II", ""]),
        ("na-text", {"text": "stage"}, "stage", ["NA", "II", ""]),
        ("ids-long", {}, "patient_id", ["12345678901234567891", "12345678901234567892"]),
        ("cp1252b", {"encoding": "cp1252", "columns": ["Größe", "Bem"]}, "Bem", ["gut – ja"]),
        ("mixed-line-ends", {}, "weight", [70.5, 82.25, 64.5, 91.75, 58.5, 77.25]),
    ],
)
def test_what_was_misread_is_read(name, options, column, expected):
    assert list(whole(FAULTS / f"{name}.csv", **options)[column]) == expected


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16", "cp1250", "shift_jis"])
def test_any_codec_a_packed_file_and_a_long_cell(tmp_path, encoding):
    (tmp_path / "T.CSV.GZ").write_bytes(gzip.compress(f"age,note\n1,{'§' * 200_000}\n".encode(encoding)))
    assert whole(tmp_path, encoding=encoding)["note"] == ["§" * 200_000]
    assert "Set encoding" in refusal(tmp_path)
    (tmp_path / "T.CSV.GZ").write_bytes((tmp_path / "T.CSV.GZ").read_bytes()[:-5])
    assert "cut short" in refusal(tmp_path, encoding=encoding)


def test_one_odd_cell_does_not_decide_a_type(tmp_path):
    rows = read(tmp_path, "code,town,day,age\nA12,Oslo,29.05.2017,1\n0E8,TRUE,01.06.2017,2\nB7,Lima,02.06.2017,3\n")
    assert (rows["code"][1], rows["town"][1], rows["day"][0]) == ("0E8", "TRUE", "29.05.2017")
    text = "age,w\n1,NULL\n2,.\n3,-nan\n4,5\n"
    assert_same(read(tmp_path, text, {"w": {"missing": [None, ".", "-nan"]}})["w"], np.array([np.nan] * 3 + [5]))
    assert "line 2, data row 1: \"w\" is 'NULL'; expected a number. If that stands for a gap" in refusal(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "age,w\n50,1.250\n60,2.375\n",
        "age;w;h\n50;1.250;1.8\n60;980;2\n",
        "age,w\n50,1.125\n60,2\n",
        "op,age\nDistal,50\nDistal,61\nTotal,72\n",
        "op,age\nPartial,50\nTotal,61\nPartial,40\nTotal,72\n",
        "age,y\n1,male\n2,female\n3,type 1\n4,type 2\n5,stage II\n6,stage III\n7,normal\n8,abnormal\n",
    ],
)
def test_ordinary_files_raise_no_question(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert len(readers.table(tmp_path / "t.csv", target="y" if ",y" in text else None)) == text.count("\n") - 1


def test_totals_without_a_name_and_rows_of_other_widths(tmp_path):
    (tmp_path / "t.csv").write_text("id,age,died\nP1,50,1\nP2,60,1\n,110,2\n")
    assert whole(tmp_path)["id"] == ["P1", "P2"]
    (tmp_path / "t.csv").write_text("id,age,died\nP1,50,1\nP2,60,1\nTotal patients,110,2\n")
    assert "line 4, data row 3 looks like a row of totals" in refusal(tmp_path)
    text = 'age,note\n1,"two\nlines"\n\n2,b,,\n \n3,c,\nPrinted on 1 May\n'
    assert read(tmp_path, text, skip="Printed *")["note"] == ["two\nlines", "b", "c"]
    assert "line 8 has 1 cell(s)" in refusal(tmp_path)


def test_a_unit_does_not_hide_a_doubtful_mark(tmp_path):
    (tmp_path / "t.csv").write_text("id;cost\n1;1.250 €\n2;980 €\n", encoding="utf-8")
    assert "could mark thousands" in refusal(tmp_path, {"cost": {"unit": "€"}})


def test_years_of_two_digits_need_a_century(tmp_path):
    entry = {"date": "%d.%m.%y", "range": ["1925-01-01", "2024-12-31"]}
    dates = read(tmp_path, "born,age\n01.02.55,1\n01.02.24,2\n01.02.25,3\n", {"born": entry})["born"]
    assert dates.astype(str).tolist() == ["1955-02-01", "2024-02-01", "1925-02-01"]
    assert "century is unclear" in refusal(tmp_path, {"born": {"date": "%d.%m.%y"}})


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False).filter(lambda x: abs(x) < 1e15), min_size=1, max_size=8),
    st.lists(st.text(st.sampled_from('ab ,;"\nä'), max_size=5), min_size=8, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
)
def test_what_pandas_writes_comes_back(tmp_path, numbers, notes, marks):
    frame = pd.DataFrame({"note": notes[: len(numbers)], "x": numbers})
    frame.to_csv(tmp_path / "t.csv", sep=marks[0], decimal=marks[1], index=False)
    rows = whole(tmp_path / "t.csv", {"x": {}, "note": "text"}, decimal=marks[1], thousands="", quotes=True)
    assert rows["x"].tolist() == numbers and rows["note"] == [note.strip() for note in frame.note]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for number, row in enumerate(rows, 3):
            for column, value in enumerate(row, 2):
                sheet.cell(number, column, value)
    book.save(path)
    return book


def test_a_workbook_gives_what_its_csv_gives(tmp_path):
    rows = [
        ["Klinikum Nord"],
        [],
        ["PatNr", "Alter", "Geschlecht", "stage", "Aufnahme", "Kosten"],
        ["007", 61, "weiblich", "II", datetime.date(2017, 5, 29), 1250.5],
        ["008", -99, "männlich", "#N/A", datetime.datetime(2018, 2, 1, 8, 30), "980"],
        ["009", ".", None, "I", None, "12.400"],
    ]
    book = workbook(path := tmp_path / "t.xlsx", Hinweise=[["Read me", "first"]], Daten=rows)
    assert_same(whole(path, COLUMNS, thousands="."), ROWS)
    assert_same(whole(path, COLUMNS, thousands=".", sheet="daten"), ROWS)
    assert "['Hinweise', 'Daten']" in refusal(path) and 'Did you mean "Daten"' in refusal(path, sheet="Datn")
    book["Daten"].merge_cells("D7:D8")
    book.save(path)
    assert whole(path, COLUMNS, thousands=".")["sex"] == ["F", "M", "M"]
    book["Daten"]["G6"] = "#DIV/0!"
    book.save(path)
    assert 'sheet "Daten", row 6, data row 1: "Kosten" is \'#DIV/0!\'' in refusal(path, COLUMNS, thousands=".")
    path.write_bytes(path.read_bytes()[:500])
    assert "Cannot read" in refusal(path)


def test_sqlite_rows_keep_one_order_and_are_never_written(tmp_path):
    rows = [("b", 2.5, "2024-03-01"), ("a", None, None), ("c", "7", "2024-03-02 10:00:00"), ("a", 1, None)]
    found = []
    for name, order in (("one.db", rows), ("two #?.db", rows[::-1])):
        with closing(sqlite3.connect(tmp_path / name)) as database, database:
            database.execute("CREATE TABLE p (id, x, day)")
            database.executemany("INSERT INTO p VALUES (?, ?, ?)", order)
        columns = {"id": "id", "x": {}, "day": "date"}
        found.append(whole(tmp_path / name, columns, query="SELECT * FROM p WHERE id NOT LIKE '%:z'"))
    assert_same(*found)
    assert_same(found[0]["x"], np.array([np.nan, 1, 2.5, 7]))
    assert "readonly" in refusal(f"sqlite:///{tmp_path}/one.db", query="DELETE FROM p RETURNING id")
    assert "query: SELECT" in refusal(tmp_path / "one.db")
    assert "hunter2" not in refusal("postgresql://me:hunter2@127.0.0.1/db", query="SELECT 1")


def test_no_source_or_id_is_on_both_sides(tmp_path):
    (tmp_path / "a.csv").write_text("id,age\nP1,1\nP2,2\n")
    (tmp_path / "b.csv").write_text("id,age\nP3,1\np2,2\n")
    (tmp_path / "link.csv").symlink_to("a.csv")
    np.save(tmp_path / "x.npy", np.zeros(3))
    for reader, train, val in ((readers.Table, "a.csv", "link.csv"), (readers.Numpy, "x.npy", "*.npy")):
        with pytest.raises(legation.ConfigError, match='is in both "train" and "val"'):
            reader({"train": str(tmp_path / train), "val": str(tmp_path / val)})
    with pytest.raises(legation.ConfigError, match="such as 'p2', are in both"):
        readers.Table({"train": tmp_path / "a.csv", "val": tmp_path / "b.csv"}, {"id": "id", "age": {}})


def test_stream_states_of_the_first_release_resume():
    for params, state in json.loads((TESTS / "data/released/612b026/table-states.json").read_text()):
        stream = readers.table(FAULTS / "visits.csv", **params).batches(2, shuffle=True)
        stream.load_state_dict(state)
        assert_same(list(stream), list(readers.table(FAULTS / "visits.csv", **params).batches(2, True, 1))[1:])


@pytest.mark.parametrize("last", ["7,25", "", "NA", " 7 ", "n/a", "1.250,5", "inf", "true", "x", "w"])
def test_a_long_file_is_read_as_a_short_one(tmp_path, last):
    def outcome(rows):
        try:
            text = "id;w;code\n" + "1;70,5;1,10\n" * rows + f"id;{last};{'code' if last == 'w' else '1,1'}\n"
            found = read(tmp_path, text, {"w": {"range": [0, 99]}, "code": "text"}, decimal=",")
            return repr((found["w"][-2:], found["code"][-2:]))
        except legation.ConfigError as error:
            return str(error).partition('"w"')[2]

    assert outcome(500) == outcome(5)
