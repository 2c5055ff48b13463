"""A file is read as it is, or refused by name. One that changes while it is served is noticed."""

import datetime
import gzip
import os
import struct
import threading
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image
from records import example, framed
from support import assert_same, harm

import legation
from legation import readers

LABELS = np.array([[0, 1, 2, 1]] * 4, "uint8")


def parquet(tmp_path, columns, **options):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=50_000)
    return next(readers.table(tmp_path / "t.parquet", **options).batches(10**6))


@pytest.mark.parametrize("name", ["rowid", "RowID", "v", "c1"])
def test_no_column_name_changes_the_order(tmp_path, name):
    order = np.arange(300_000)
    x, y = parquet(tmp_path, {name: order * 7 % 5, "x": order, "y": order}, target="y")
    assert (y == order).all() and (x == np.stack([order * 7 % 5, order], axis=1)).all()


def test_parquet_columns_keep_their_types(tmp_path):
    noon = datetime.datetime(2024, 3, 1, 12, 0, 0, 5)
    oslo = datetime.timezone(datetime.timedelta(hours=1))
    columns = {
        "code": ["007", "07 "],
        "ragged": pa.array([[1, 2], []], pa.list_(pa.int16())),
        "vector": [[1.5, 2], [3, 4]],
        "words": [["a"], ["b", "c"]],
        "blob": [b"\xff\0", b""],
        "time": [noon, noon],
        "zoned": [noon.replace(tzinfo=oslo)] * 2,
        "day": [noon.date()] * 2,
    }
    assert_same(
        parquet(tmp_path, columns),
        {
            "code": ["007", "07 "],
            "ragged": [np.array([1, 2], "int16"), np.array([], "int16")],
            "vector": np.array([[1.5, 2], [3, 4]]),
            "words": [["a"], ["b", "c"]],
            "blob": [b"\xff\0", b""],
            "time": np.array([noon] * 2, "datetime64[us]"),
            "zoned": np.array([noon.replace(hour=11)] * 2, "datetime64[us]"),
            "day": np.array(["2024-03-01"] * 2, "datetime64[D]"),
        },
    )
    assert parquet(tmp_path, {"x": [1, 2], "y": ["007", "07"]}, target="y")[1].tolist() == [0, 1]
    assert parquet(tmp_path, {"x": ["1.5", "2"], "y": [0, 1]}, target="y", floats="x")[0].tolist() == [[1.5], [2]]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"x": [{"a": 1}]}, {}, '"x" has the type struct'),
        ({"x": [[[1]]]}, {}, "has the type list<element: list"),
        ({"x": [[1, None]]}, {}, 'row 1: "x" is null or holds a null'),
        ({"x": pa.array([2**63 + 1], pa.uint64())}, {}, "do not fit int64"),
        ({"x": ["007"], "y": [1]}, {"target": "y"}, '"x" has the type string; expected numbers'),
        ({"x": [b"7"], "y": [1]}, {"target": "y"}, '"x" has the type binary'),
        ({"x": [1], "y": ["1.5"]}, {"target": "y"}, "look like numbers"),
        ({"x": [1], "y": [datetime.date.min]}, {"target": "y"}, '"y" has the type date'),
        ({"x": [1], "X": [2]}, {}, "differ only in letter case"),
    ],
)
def test_other_parquet_columns_are_refused_by_name(tmp_path, columns, options, expected):
    with pytest.raises(legation.ConfigError, match=expected):
        parquet(tmp_path, columns, **options)


@pytest.mark.parametrize("separator", ["\t", ";", ","])
def test_quotes_never_merge_rows_unasked(tmp_path, separator):
    def rows(text, **options):
        (tmp_path / "t.tsv").write_text(text.replace("|", separator))
        return [sample["note"] for sample in readers.table(tmp_path / "t.tsv", **options)]

    text = 'id|note|age\n1|fine|50\n2|"odd|61\n3|plain|7\n4|5 inch"|8\n'
    with pytest.raises(legation.ConfigError, match="lines 3 to 5 could be several rows"):
        rows(text)
    assert rows(text, quotes=False) == ["fine", '"odd', "plain", '5 inch"']
    assert len(rows(text, quotes=True)) == 2
    assert rows('id|note|age\n1|"two\nlines"|50\n2|"a ""b"""|61\n') == ["two\nlines", 'a "b"']


@pytest.mark.parametrize("text", ['id\tnote\t\n1\t"big\n2\tsmall\n3\t5"\n', 'id\ta\tb\n0\tx\ty\n1\t"big\t5"\n'])
def test_a_tab_between_quotes_is_never_guessed_at(tmp_path, text):
    (tmp_path / "t.tsv").write_text(text)
    with pytest.raises(legation.ConfigError, match="quotes: false"):
        readers.table(tmp_path / "t.tsv")


@pytest.mark.parametrize(
    "text",
    [
        "icd10,sex\nA01,F\nB20,M\n",
        "country,2019,2020\nPeru,5,6\nChad,7,8\n",
        "0,1,y\n5,6,7\n8,9,3\n",
        "q1,q2\nA1,B2\nA2,B1\n",
        'label,text\nneg,bad\npos,"Great film.\nReally, loved it"\n',
    ],
)
def test_unusual_headers_and_long_cells_are_read(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert len(readers.table(tmp_path / "t.csv")) == 2


def png(path, values, bits, kind):
    """Pillow cannot write these."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = values.reshape(len(values), -1)
    packed = (
        rows.astype(">u2")
        if bits == 16
        else np.packbits(np.unpackbits(rows[..., None], 2)[..., -bits:].reshape(4, -1), 1)
    )
    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], bits, kind, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in packed))
    path.with_suffix(".png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def tiff(path, values, **options):
    tifffile.imwrite(path.with_suffix(".tif"), values, **options)


def twelve_bits(path):
    tiff(path, np.full((4, 4), 0xFFFF, "uint16"))
    with tifffile.TiffFile(path.with_suffix(".tif"), mode="r+b") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)


def pillow(path, suffix, values=LABELS, palette=None, **options):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    image.save(path.with_suffix(suffix), **options)


RGB = np.dstack([LABELS] * 3)
VOC = [0, 0, 0, 128, 0, 0, 0, 128, 0]
MASKS = {
    "16-bit RGB PNG": lambda path: png(path, RGB, 16, 2),
    "16-bit LA PNG": lambda path: png(path, np.dstack([LABELS, np.full((4, 4), 65535)]), 16, 4),
    "2-bit grey PNG": lambda path: png(path, LABELS, 2, 0),
    "4-bit grey PNG": lambda path: png(path, LABELS, 4, 0),
    "8-bit WhiteIsZero TIFF": lambda path: tiff(path, LABELS, photometric="miniswhite"),
    "8-bit signed grey TIFF": lambda path: tiff(path, LABELS.astype("int8")),
    "16-bit RGB TIFF": lambda path: tiff(path, RGB.astype("uint16"), photometric="rgb"),
    "TIFF with JPEG compression": lambda path: pillow(path, ".tif", compression="jpeg"),
    "32-bit grey TIFF": lambda path: tiff(path, LABELS.astype("uint32")),
    "compressed big-endian 16-bit": lambda path: tiff(path, LABELS.astype(">i2"), compression="zlib", byteorder=">"),
    "lossy WebP": lambda path: pillow(path, ".webp"),
    "JPEG": lambda path: pillow(path, ".jpg"),
}
EXACT = [
    lambda path: png(path, LABELS, 16, 0),
    lambda path: pillow(path, ".png", RGB),
    lambda path: pillow(path, ".png", palette=VOC, bits=2),
    lambda path: pillow(path, ".webp", lossless=True),
    *(lambda path, suffix=suffix: pillow(path, suffix) for suffix in (".bmp", ".gif", ".pgm", ".tif")),
    lambda path: pillow(path, ".bmp", palette=VOC),
    lambda path: pillow(path, ".tif", compression="tiff_lzw"),
    lambda path: pillow(path, ".pgm", LABELS.astype("uint16")),
    *(lambda path, kind=kind: tiff(path, LABELS.astype(kind)) for kind in (">u2", "int16", "int32", "float32")),
]


def mask(tmp_path, write, **options):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    pillow(tmp_path / "images/a", ".png")
    write(tmp_path / "masks/a")
    return readers.image_folder(tmp_path / "images", tmp_path / "masks", **options)[0][1]


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_whose_labels_would_change_is_refused_by_name(tmp_path, name):
    with pytest.raises(legation.SampleError, match=f"The mask is a .*{name}"):
        mask(tmp_path, MASKS[name])


@pytest.mark.parametrize("write", EXACT, ids=range(len(EXACT)))
def test_other_masks_keep_their_labels(tmp_path, write):
    assert mask(tmp_path, write).tolist() == LABELS.tolist()


@pytest.mark.parametrize("options", [{"palette": VOC}, {"values": RGB * np.array([127, 0, 0], "uint8")}])
def test_a_threshold_needs_grey(tmp_path, options):
    with pytest.raises(legation.SampleError, match="in colour"):
        mask(tmp_path, lambda path: pillow(path, ".png", **options), mask_threshold=128)


def frames(path, suffix):
    pillow(path, suffix, save_all=True, append_images=[Image.fromarray(LABELS * 99)])


@pytest.mark.parametrize(
    ("write", "mode", "expected"),
    [
        (lambda path: tiff(path, LABELS.astype("int32")), "L", "32-bit signed grey TIFF"),
        (lambda path: tiff(path, LABELS.astype("uint32")), "L", "32-bit grey TIFF"),
        (lambda path: tiff(path, RGB.T.astype("uint16"), photometric="rgb", planarconfig="separate"), "RGB", "planar"),
        (twelve_bits, "L", "12-bit grey TIFF"),
        (lambda path: tiff(path, LABELS.astype("uint16"), photometric="miniswhite"), "L", "16-bit WhiteIsZero TIFF"),
        (lambda path: png(path, RGB, 16, 2), "I;16", "only 8 bits"),
        (lambda path: tiff(path, RGB.astype("uint16"), photometric="rgb"), "I;16", "only 8 bits"),
        *((lambda path, s=s: frames(path, s), "RGB", "several pages or frames") for s in (".gif", ".png", ".webp")),
    ],
    ids=range(10),
)
def test_an_image_that_would_be_another_picture_is_refused(tmp_path, write, mode, expected):
    write(tmp_path / "a")
    with pytest.raises(legation.SampleError, match=expected):
        readers.image_folder(tmp_path, mode=mode)[0]


def test_images_of_other_depths_are_the_picture(tmp_path):
    png(tmp_path / "a", LABELS, 2, 0)
    png(tmp_path / "b", RGB.astype("uint16") * 85 * 257, 16, 2)
    tiff(tmp_path / "c", 255 - LABELS * 85, photometric="miniswhite")
    assert (next(readers.image_folder(tmp_path, mode="L").batches(3)) == LABELS * 85).all()


def records(path, count, features):
    path.write_bytes(b"".join(framed(example(features(at))) for at in range(count)))
    return path


def test_features_are_inferred_from_all_records(tmp_path):
    def features(at):
        found = {
            "id": ("int64", [at]),
            "box": ("float32", [1, 2, 3][: 2 + (at == 9001)]),
            "pad": ("string", [bytes(400)]),
        }
        return (
            found
            | ({} if at in (7, 5001, 9900) else {"label": ("int64", [1])})
            | ({"rare": ("int64", [5])} if at == 9907 else {})
        )

    [batch] = readers.tfrecord(records(tmp_path / "a", 9909, features)).batches(9909)
    assert [sum(map(len, batch[key])) for key in ("label", "box", "rare")] == [9906, 2 * 9909 + 1, 1]
    assert batch["id"].shape == (9909,)
    assert readers.tfrecord(tmp_path / "a", {"rare": {"dtype": "int64", "default": -1}})[9907] == {"rare": 5}
    both = readers.TFRecord({"train": records(tmp_path / "b", 5, features), "val": tmp_path / "a"})
    assert (both.get_dataset("train")[0]["label"].shape, both.get_dataset("val")[7]["label"].shape) == ((), (0,))


def test_records_that_would_be_misread_are_refused(tmp_path):
    path = records(tmp_path / "a", 999, lambda at: {"label": ("float32" if at == 500 else "int64", [1])})
    with pytest.raises(legation.ConfigError, match='"label" holds float32 in some records and int64 in others'):
        readers.tfrecord(path)
    for feature in ({"dtype": "int64", "default": -1}, {"dtype": "int64", "shape": [-1]}):
        with pytest.raises(legation.ConfigError, match='"lable", which no record has.*Did you mean "label"'):
            readers.tfrecord(path, {"lable": feature})
    one = example({"label": ("int64", [1])})
    path.write_bytes(framed((b"\n" + bytes([len(one)]) + one) * 2))
    with pytest.raises(legation.ConfigError, match="lists of Examples"):
        readers.tfrecord(path)


def test_a_path_with_dots(tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("data/deep")
    np.save(tmp_path / "data/x.npy", np.arange(3))
    assert [readers.numpy(tmp_path / start / "../x.npy")[2] for start in ("data/deep", "link")] == [2, 2]


@pytest.mark.parametrize("how", ["flip", "cut", "empty"])
def test_a_damaged_cache_entry_is_built_again(tmp_path, how):

    plain = records(tmp_path / "plain", 3000, lambda at: {"id": ("int64", [at]), "pad": ("string", [os.urandom(1500)])})
    (tmp_path / "packed").write_bytes(gzip.compress(plain.read_bytes(), 1))
    state = readers.tfrecord(tmp_path / "packed").batches(3000).state_dict()
    (own := tmp_path / "unused-home/cache/notes").write_text("not Legation's")
    entries = [entry for entry in own.parent.iterdir() if entry != own]
    assert len(entries) == 4
    for entry in entries:
        harm(entry, how)
        (stream := readers.tfrecord(tmp_path / "packed").batches(3000)).load_state_dict(state)
        assert next(stream)["id"].tolist() == list(range(3000)) and own.exists()


def test_a_rewritten_mask_is_noticed(tmp_path):
    def write(path, values):
        pillow(path, ".bmp", values)  # of one size, whatever it holds

    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
        for number in range(99):
            write(tmp_path / name / f"{number:02}", LABELS)
    dataset = readers.image_folder(tmp_path / "images", tmp_path / "masks")
    state = dataset.batches(5).state_dict()
    write(tmp_path / "masks/00", LABELS)
    readers.image_folder(tmp_path / "images", tmp_path / "masks").batches(5).load_state_dict(state)
    write(tmp_path / "masks/01", LABELS.T)  # no fingerprint reads this sample
    with pytest.raises(legation.DataChanged, match="01.bmp"):
        list(dataset)
    with pytest.raises(legation.StateMismatch):
        readers.image_folder(tmp_path / "images", tmp_path / "masks").batches(5).load_state_dict(state)


@pytest.mark.parametrize("template", ["legation.readers.Numpy", "descriptors.Mapped"])
def test_saving_over_a_served_array_leaves_the_envoy_up(cluster, template):
    def overwrite():
        while not done.is_set():
            np.save(path, np.zeros((20_000, 500), "float32"))

    cluster.director()
    path, done = cluster.folder / "x.npy", threading.Event()
    np.save(path, np.ones((20_000, 500), "float32"))
    envoy = cluster.envoy("oslo", {"template": template, "params": {"path": "x.npy"}, "access": {"stream": ["*"]}})
    writer = threading.Thread(target=overwrite)
    try:
        with pytest.raises(legation.DataChanged):
            for number, batch in enumerate(cluster.federation().dataset().batches(2000, True, epochs=999)):
                assert batch.all()
                if number == 5:
                    writer.start()
    finally:
        done.set()
        writer.join()
    assert envoy.poll() is None and cluster.federation().shards["oslo"].online
