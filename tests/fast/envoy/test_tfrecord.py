"""The TFRecord reader, against what TensorFlow and DALI made of the same files."""

import base64
import gzip
import json
import os
import pickle
import zlib

import numpy as np
import pytest
from fuzz_tfrecord import trial
from hypothesis import given
from hypothesis import strategies as st
from records import example, framed
from support import TESTS, assert_same, vectors

import legation
from legation import readers
from legation.readers import FixedLenFeature, VarLenFeature
from legation_envoy.readers.tfrecord.spans import joined

FILES = TESTS / "data/tfrecords"
EXPECTED = json.loads((FILES / "expected.json").read_text())["files"]
PARSES = [(name, parse) for name, file in EXPECTED.items() for parse in file["parses"]]
FIXED = (FILES / "fixed.tfrecord").read_bytes()


def decoded(value, dtype):
    if dtype != "string":
        return np.array(value, dtype)[()]
    if isinstance(value, list):
        return [decoded(item, dtype) for item in value]
    return base64.b64decode(value["b64"]) if isinstance(value, dict) else value


def feature(spec):
    if spec["kind"] == "var":
        return VarLenFeature(spec["dtype"])
    default = decoded(spec["default"], spec["dtype"]) if "default" in spec else None
    return FixedLenFeature(spec["shape"], spec["dtype"], default)


@pytest.mark.parametrize("copies", [1, 60], ids=["protobuf", "numpy"])
@pytest.mark.parametrize(("name", "parse"), PARSES, ids=[name for name, _ in PARSES])
def test_tensorflows_results(name, parse, copies):
    dataset = readers.tfrecord(FILES / name, {key: feature(spec) for key, spec in parse["spec"].items()})
    for index, record in enumerate(parse["records"]):
        if "error" in record:
            with pytest.raises(legation.SampleError, match=f"{name}, record {index}: "):
                dataset[[index] * copies]
        else:
            expected = {key: decoded(record[key], spec["dtype"]) for key, spec in parse["spec"].items()}
            assert_same(dataset[[index] * copies][-1], expected)


def test_inferred_features():
    batch = next(readers.tfrecord(FILES / "fixed.tfrecord.gz").batches(4))
    assert (batch["id"].tolist(), batch["x"].shape, batch["name"][0]) == ([0, 1, 2, 3], (4, 6), "row-0-é".encode())
    assert isinstance(next(readers.tfrecord(FILES / "ragged.tfrecord").batches(1))["tokens"], list)
    found = readers.tfrecord(FILES / "sequence.tfrecord")
    for sample, record in zip(found, EXPECTED["sequence.tfrecord"]["sequence_parse"], strict=True):
        assert (sample["id"], sample["frames"].tolist()) == (record["context"]["id"], record["sequence"]["frames"])
        assert sample["words"]["lengths"].tolist() == list(map(len, record["sequence"]["words"]))
        assert sample["words"]["values"].tolist() == [word for step in record["sequence"]["words"] for word in step]


def test_partial_shapes_raw_tensors_and_images():
    assert readers.tfrecord(FILES / "ragged.tfrecord", {"boxes": VarLenFeature([4], "float32")})[1]["boxes"].shape == (
        2,
        4,
    )
    with pytest.raises(legation.SampleError, match="a multiple of 3"):
        readers.tfrecord(FILES / "ragged.tfrecord", {"boxes": VarLenFeature([3], "float32")})[0]
    raw = readers.tfrecord(FILES / "raw_tensor.tfrecord", {"pixels": {"raw": "uint8", "shape": [2, 3]}})
    assert raw[1]["pixels"].tolist() == raw[[1] * 60][0]["pixels"].tolist() == [[0, 1, 255], [0, 0, 0]]
    images = readers.tfrecord(FILES / "images.tfrecord", {"image/encoded": readers.ImageFeature([5, 7])})
    assert next(images.batches(4))["image/encoded"].shape == (4, 5, 7, 3)


def test_framing_and_raw_records(tmp_path):
    for case in vectors("tfrecord_framing"):
        (path := tmp_path / "raw").write_bytes(bytes.fromhex(case["file_hex"]))
        assert readers.tfrecord(path, raw=True)[0].hex() == case["payload_hex"]
    path.write_bytes(framed(b"abc"))
    with pytest.raises(legation.SampleError, match="record 0: it is no Example.*raw"):
        readers.tfrecord(path)


def test_dalis_shards_and_indexes(tmp_path):
    for case in vectors("dali_boundaries"):
        (path := tmp_path / "ids").write_bytes(b"".join(framed(bytes([n])) for n in range(case["n"])))
        for shard, (start, stop) in enumerate(case["ranges"]):
            found = readers.tfrecord(path, raw=True, shard_id=shard, num_shards=case["num_shards"])
            assert b"".join(found) == bytes(range(start, stop))
    many = readers.tfrecord(str(FILES / "multi-*"), index_path=str(FILES / "multi-*.idx"))
    assert [sample["id"] for sample in pickle.loads(pickle.dumps(many))] == list(range(10))
    with pytest.raises(legation.ConfigError, match="does not cover"):
        readers.tfrecord(FILES / "fixed.tfrecord", index_path=FILES / "ragged.tfrecord.idx")
    with pytest.raises(legation.ConfigError, match="holds 10 sample"):
        readers.tfrecord([FILES / "empty.tfrecord", FILES / "fixed.tfrecord"], num_shards=11)


def flipped(at):
    return FIXED[:at] + bytes([FIXED[at] ^ 1]) + FIXED[at + 1 :]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (flipped(116 + 50), "record 1: its checksum is wrong"),
        (flipped(116 + 9), "record 1 at byte 116: its length's checksum"),
        (flipped(116 + 6), "record 1 at byte 116: its length's checksum"),
        (FIXED[:-3], "record 9 .*ends inside it"),
        (FIXED + FIXED[:5], "record 10 .*ends inside it"),
        (gzip.compress(FIXED)[:-9], "cut short"),
        (zlib.compress(FIXED)[:-9], "cut short"),
        (b"id,label\n1,2\n3,4\n", "no TFRecord file"),
    ],
    ids=range(8),
)
def test_damage_names_file_record_and_cause(tmp_path, content, expected):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(legation.LegationError, match=f"bad, .*{expected}"):
        list(readers.tfrecord(tmp_path / "bad", {"id": "int64"}).batches(10))


def test_every_flipped_bit_is_caught_under_a_dali_index(tmp_path):
    for at in range(116, 232):
        (tmp_path / "bad").write_bytes(flipped(at))
        with pytest.raises(legation.SampleError, match="record 1: "):
            readers.tfrecord(tmp_path / "bad", None, FILES / "fixed.tfrecord.idx", raw=True)[[0, 1, 2] * 30]


def test_large_files_are_indexed_once_and_changes_are_noticed(tmp_path, monkeypatch):
    def write(path, first):
        records = (
            example({"id": ("int64", [n]), "pad": ("string", [bytes(400 + n % 3)])}) for n in range(first, first + 3000)
        )
        path.write_bytes(b"".join(map(framed, records)))

    cache, path = tmp_path / "unused-home/cache", tmp_path / "data.tfrecord"
    write(path, 1000)
    stream = (dataset := readers.tfrecord(path)).batches(500, shuffle=True)
    assert sorted(np.concatenate([batch["id"] for batch in stream])) == list(range(1000, 4000))
    entries, state = {entry: entry.stat().st_ino for entry in cache.iterdir()}, stream.state_dict()
    readers.tfrecord(path)
    assert entries == {entry: entry.stat().st_ino for entry in cache.iterdir()} and len(entries) == 2
    os.utime(path)
    readers.tfrecord(path).batches(500, shuffle=True).load_state_dict(state)
    write(path, 2000)
    with pytest.raises(legation.DataChanged):
        dataset[0]
    assert readers.tfrecord(path)[0]["id"] == 2000

    monkeypatch.setenv("LEGATION_CACHE_GB", "0.002")
    for name in "abc":
        (tmp_path / name).write_bytes(gzip.compress(path.read_bytes()[:0]) + gzip.compress(path.read_bytes()))
        assert len(readers.tfrecord(tmp_path / name)) == 3000
        assert sum(entry.stat().st_size for entry in cache.iterdir()) <= 2e6
    with pytest.raises(legation.ConfigError, match="LEGATION_CACHE_GB"):
        readers.tfrecord([tmp_path / "a", tmp_path / "b"])


def test_the_parsers_agree():
    assert sum(map(trial, range(1500))) > 300


@given(
    seed=st.integers(0, 999), count=st.sampled_from([0, 1, 99, 100, 700]), longest=st.sampled_from([1, 9, 300, 5000])
)
def test_spans_of_any_sizes_are_joined(seed, count, longest):
    random = np.random.default_rng(seed)
    buffer, sizes = random.integers(256, size=6000, dtype="uint8"), random.integers(longest + 1, size=count)
    stops = np.maximum(random.integers(5000, 7000, count).clip(max=6000), sizes)
    expected = b"".join(buffer[stop - size : stop].tobytes() for stop, size in zip(stops, sizes, strict=True))
    assert joined(buffer, stops - sizes, stops).tobytes() == expected


def test_shuffled_records_of_many_sizes_and_files_leave_the_folder_as_it_was(tmp_path):
    (folder := tmp_path / "read-only").mkdir()
    payloads = [os.urandom(at * 37 % 3000) for at in range(1500)]
    for name, part in enumerate([payloads[:3], payloads[3:900], [], payloads[900:]]):
        (folder / str(name)).write_bytes(b"".join(map(framed, part)))
    before, order = folder.stat().st_mtime_ns, np.random.default_rng(0).permutation(1500)
    assert readers.tfrecord(folder, raw=True)[order] == [payloads[at] for at in order]
    assert folder.stat().st_mtime_ns == before
