"""JSON Lines and plain text."""

import gzip
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import legation
from legation import readers


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff")).filter(str.strip), min_size=1),
    st.sampled_from(["\n", "\r\n", "\r", "\n \n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_lines_come_back(tmp_path, lines, end, encoding, is_packed):
    data = end.join(lines).encode(encoding)
    (path := tmp_path / ("t.txt.gz" if is_packed else "t.txt")).write_bytes(gzip.compress(data) if is_packed else data)
    assert readers.text(path, encoding=encoding.removesuffix("-sig"))[::-1] == lines[::-1]


def test_fields_follow_from_all_lines(tmp_path):
    first = {"text": "a\u2028b", "n": 1, "x": 1, "ok": True, "tags": [1, 2], "id": 2**70}
    second = {"n": 2**60 + 1, "x": 1.5, "ok": False, "tags": [3], "id": 7, "rare": 4}
    for name, record in (("a", first), ("b", second)):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(record, ensure_ascii=False))
    dataset = pickle.loads(pickle.dumps(readers.text(tmp_path)))
    expected = {
        "text": ["a\u2028b", None],
        "n": np.array([1, 2**60 + 1]),
        "x": np.array([1, 1.5]),
        "ok": np.array([True, False]),
        "tags": [np.array([1, 2]), np.array([3])],
        "id": [str(2**70), "7"],
        "rare": np.array([np.nan, 4]),
    }
    assert_same(next(dataset.batches(2)), expected)
    assert readers.text(tmp_path, "text", "ok").labels().tolist() == [True, False]
    assert dataset.to_pandas().x.tolist() == [1, 1.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1}\n\n{"a": 2\n', "line 3 is no JSON object"),
        ('{"a": 1}, {"a": 2}\n', "line 1 is no JSON object"),
        ('[\n{"a": 1}\n]\n', "line 1 is no JSON object"),
        ('{"a": ' + "[" * 100_000, "line 1 is no JSON object"),
        ('{"a": 1}\n{"a": "x"}\n', "text in .*line 2; a number in .*line 1"),
        ('{"a": 9007199254740993}\n{"a": 0.5}\n', "cannot keep exactly"),
        ('{"a": "é"}'.encode("cp1252"), "Set encoding"),
        ('{"a": 1}'.encode("utf-16-le"), "Set encoding"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_refused_on_opening(tmp_path, text, expected):
    (tmp_path / "t.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(legation.ConfigError, match=expected):
        readers.text(tmp_path)


def test_a_large_file_is_indexed_once_and_a_change_is_noticed(tmp_path):
    lines = [json.dumps({"n": n, "text": "x" * (3_000_000 if n == 7 else n % 50)}) for n in range(40_000)]
    (path := tmp_path / "t.jsonl").write_bytes("\r\n".join(lines).encode())
    order = next(readers.text(path).batches(40_000, shuffle=True, seed=1))["n"]
    assert sorted(order) == list(range(40_000))
    [index] = (tmp_path / "unused-home/cache").iterdir()
    written, dataset = index.stat().st_mtime_ns, readers.text(path)
    assert index.stat().st_mtime_ns == written
    index.unlink()
    assert [sample["n"] for sample in dataset[[39_999, 0, 8]]] == [39_999, 0, 8]
    path.write_text("\n".join(lines))
    with pytest.raises(legation.DataChanged):
        dataset[0]


def test_a_file_for_each_sample(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\r\ntwo")
    (tmp_path / "b.txt").write_bytes(b"three")
    assert list(readers.text(tmp_path, per="file")) == ["one\ntwo", "three"]
