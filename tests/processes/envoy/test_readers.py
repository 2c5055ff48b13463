"""Tables, arrays and image folders, and sites that must agree on them."""

import multiprocessing

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TESTS, assert_same, labels

import legation
from legation import readers

CLEAN = "age,weight,diagnosis\n50,70.5,flu\n61,80,cold\n7,21.25,flu\n"
BATCH = np.array([[50, 70.5], [61, 80], [7, 21.25]], "float32"), np.array([1, 0, 1])


def table(tmp_path, text, **options):
    (tmp_path / "t[1].csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return next(readers.table(tmp_path / "t[1].csv", **{"target": "diagnosis"} | options).batches(99))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("flu", "Flu", 1),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Patients in 2026\n\n" + CLEAN,
        "Patients,,\n,,\n" + CLEAN,
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert_same(table(tmp_path, text), BATCH)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN.replace("80", ""), 'data row 2: "weight" is empty'),
        (CLEAN.replace("80", "n/a"), "data row 2: \"weight\" is 'n/a'"),
        (CLEAN.replace("80", "NaN"), "is 'NaN'"),
        (CLEAN.replace("80", "1e60"), "is '1e60'"),
        (CLEAN.replace("cold", ""), '"diagnosis" is empty'),
        (CLEAN.replace(",", ";").replace(".", ","), 'decimal: ","'),
        (CLEAN.replace("80", "80,5"), "more cells than the header"),
        (CLEAN.replace("diagnosis", "diagnose"), 'Did you mean "diagnose"'),
        ("1,2\n3,4\n", "no header"),
        ("", "no header"),
        (CLEAN.replace("cold", '"cold'), "never closed"),
        (CLEAN + "1,2,flu\n" * 3000 + '1,2,"flu\n1,2,flu\n', "after line 3004 is never closed"),
        (CLEAN.replace("80", "8_0"), "is '8_0'"),
        (CLEAN.replace("flu", "grippé").encode("latin-1"), "encoding"),
    ],
    ids=lambda value: value[:30],
)
def test_no_cell_is_guessed(tmp_path, text, expected):
    with pytest.raises(legation.ConfigError, match=expected):
        table(tmp_path, text)


def test_table_options_and_parquet(tmp_path):
    assert_same(table(tmp_path, CLEAN.replace(",", ";").replace(".", ","), decimal=","), BATCH)
    assert_same(table(tmp_path, CLEAN.replace("80", ""), missing=80), BATCH)
    assert_same(
        table(tmp_path, CLEAN, columns=["Weight", "age"], classes=["flu", "cold"]), (BATCH[0][:, ::-1], 1 - BATCH[1])
    )
    cells = table(tmp_path, CLEAN.replace("61", str(2**60 + 1)), target=None)
    assert_same(
        cells,
        {
            "age": np.array([50, 2**60 + 1, 7]),
            "weight": np.array([70.5, 80, 21.25]),
            "diagnosis": ["flu", "cold", "flu"],
        },
    )
    (tmp_path / "a.csv").write_text(CLEAN)
    pd.read_csv(tmp_path / "a.csv")[["diagnosis", "weight", "age"]].to_parquet(tmp_path / "b.parquet")
    both = readers.table([tmp_path / "a.csv", tmp_path / "b.parquet"], target="diagnosis")
    assert_same(list(both.batches(3)), [BATCH, BATCH])


def test_numpy_files(tmp_path):
    x, y = np.arange(20, dtype=">f4").reshape(10, 2), np.arange(10)
    for name, array in {"x-0": x[:3], "x-1": np.asfortranarray(x[3:]), "y": y, "objects": np.array([{}])}.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savez_compressed(tmp_path / "all.npz", x=x, y=y, other=y[:2])
    expected = list(legation.Dataset(legation.ArrayDataset(x[5:], y[5:])).batches(4, True, 1))
    for path in ({"x": str(tmp_path / "x-*.npy"), "y": tmp_path / "y.npy"}, tmp_path / "all.npz"):
        assert_same(list(readers.numpy(path, "x", "y", shard_id=1, num_shards=2).batches(4, True, 1)), expected)
    assert readers.numpy(str(tmp_path / "x-*"))[[9, 0]][1].tolist() == [0, 1]
    assert readers.numpy({0: tmp_path / "y.npy", 1: tmp_path / "y.npy"})[3] == {"0": 3, "1": 3}
    for name, problem in (("objects.npy", "Cannot read"), ("all.npz", "lengths"), ("none.npy", "no file")):
        with pytest.raises(legation.ConfigError, match=problem):
            readers.numpy(tmp_path / name)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_every_kind_of_image_comes_out_alike(tmp_path):
    pixels = np.arange(0, 240, 40, dtype="uint8").reshape(2, 3)
    grey, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    save(tmp_path / "Dog/grey.PNG", grey)
    save(tmp_path / "Dog/deep/16.tif", Image.fromarray(pixels.astype("uint16") * 257))
    save(tmp_path / "cat/alpha.png", grey.convert("RGBA"))
    save(tmp_path / "cat/turned.tif", grey.rotate(90, expand=True), exif=turned)
    for stray in (".DS_Store", "cat/._alpha.png", "cat/notes.txt", "__MACOSX/a.png"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("stray")
    images, classes = next(readers.image_folder(tmp_path).batches(9))
    assert (images == pixels[..., None]).all() and images.shape == (4, 2, 3, 3) and classes.tolist() == [1, 1, 0, 0]
    assert (next(readers.image_folder(tmp_path, mode="I;16").batches(9))[0] == pixels.astype(int) * 257).all()
    (tmp_path / "cat/broken.jpg").write_text("no image")
    with pytest.raises(legation.SampleError, match="broken.jpg cannot be read"):
        list(readers.image_folder(tmp_path))


def test_labels_are_never_renumbered(tmp_path):
    for folder in ("train/2", "train/10", "a/cat", "a/dog", "b/dog"):
        save(tmp_path / folder / "0.png", Image.new("L", (1, 1)))
    assert labels(readers.image_folder(tmp_path / "train").batches(9)) == [10, 2]
    assert readers.ImageFolder({"train": tmp_path / "a", "val": tmp_path / "b"}).get_dataset("val")[0][1] == 1
    with pytest.raises(legation.ConfigError, match="'dog'.*classes does not list"):
        readers.image_folder(tmp_path / "a", classes=["cat"])


def test_masks_stay_labels(tmp_path):
    mask = Image.fromarray(np.array([[0, 7], [7, 2]], "uint8"))
    mask.putpalette(np.random.default_rng(0).bytes(768))
    save(tmp_path / "images/A.jpg", Image.new("RGB", (2, 2)))
    save(tmp_path / "masks/a.png", mask)
    image, found = readers.image_folder(tmp_path / "images", tmp_path / "masks", size=[6, 8])[0]
    assert (image.shape, found.shape, set(found.flat)) == ((6, 8, 3), (6, 8), {0, 2, 7})
    save(tmp_path / "images/b.jpg", Image.new("RGB", (2, 2)))
    with pytest.raises(legation.ConfigError, match="b.jpg has no mask"):
        readers.image_folder(tmp_path / "images", tmp_path / "masks")


def test_sites_must_mean_the_same(cluster):
    def config(name, text, **params):
        (cluster.folder / f"{name}.csv").write_text(text)
        params = {"path": f"{name}.csv", "target": "diagnosis", **params}
        return {"template": "legation.readers.Table", "params": params, "access": {"stream": ["*"]}}

    director = cluster.director()
    first, other = cluster.envoy("a", config("a", CLEAN)), "Weight,Age,Diagnosis\n60,30,Flu\n"
    said = cluster.envoy("b", config("b", other), wait=False).refusal()
    assert (
        'other "classes" and other "columns" than site "a"' in said
        and 'classes: ["Flu"]' in said
        and "cold" not in said
    )
    assert b"cold" not in b"".join(path.read_bytes() for path in (cluster.folder / "hq/director").glob("*.db*"))
    assert "cold" not in director.log
    first.crash()
    cluster.envoy("a", config("a", CLEAN, columns=["age", "weight"]))
    said = cluster.envoy("b", config("b", other, classes=["cold", "flu"]), wait=False).refusal()
    assert 'Put this line under params:\n  columns: ["age", "weight"]' in said
    cluster.envoy("b", config("b", other, classes=["cold", "flu"], columns=["age", "weight"]))
    assert_same(cluster.federation().dataset()[3], (np.array([30, 60], "float32"), np.int64(1)))


def test_init_writes_a_config_for_the_data(cluster):
    folder = cluster.folder
    (folder / "t.csv").write_text(CLEAN)
    np.savez(folder / "a.npz", x=np.zeros((5, 2)))
    for name in ("photos/train/cat/0.png", "photos/val/dog/0.png", "scans/images/0.png", "scans/masks/0.png"):
        save(folder / name, Image.new("L", (3, 2)))
    cases = {
        "t.csv": "train: 3 samples of (float32 (2,), int64 ())",
        "a.npz": "train: 5 samples of {x: float64 (2,)}",
        "photos": "val: 1 samples of (uint8 (2, 3, 3), int64 ())",
        "scans": "train: 1 samples of (uint8 (2, 3, 3), uint8 (2, 3))",
        TESTS
        / "data/tfrecords/fixed.tfrecord": "10 samples of ({id: int64 (), name: bytes, x: float32 (6,)}, int64 ())",
    }
    for number, (data, expected) in enumerate(cases.items()):
        cluster.run("envoy", "init", f"site{number}", data)
        assert expected in cluster.run("envoy", "check", "-sc", f"site{number}/shard_config.yaml")


def test_a_tfrecord_site_from_yaml():
    features = {"tokens": {"dtype": "int64", "shape": [-1]}, "boxes": {"dtype": "float32", "shape": [-1, 4]}}
    params = {
        "path": TESTS / "data/tfrecords/ragged.tfrecord",
        "features": features,
        "sample": "tokens",
        "target": "boxes",
    }
    with legation.LocalFederation({"a": {"template": "legation.readers.TFRecord", "params": params}}) as fed:
        assert fed.shards["a"].target_shape == (-1, 4)
        assert_same(list(fed.dataset().batches(2, True, 1)), list(readers.tfrecord(**params).batches(2, True, 1)))


def test_what_is_ambiguous_is_refused(tmp_path):
    with pytest.raises(legation.ConfigError, match="unclear which is the header"):
        table(tmp_path, "text\nhello, world\nfoo, bar\nbaz, qux\n", target=None)
    assert table(tmp_path, "w, kg;h, m\n70,5;1,8\n63,5;1,7\n", target=None, decimal=",")["h, m"].tolist() == [1.8, 1.7]
    whole, forced = (readers.Table(tmp_path / "t[1].csv", target="h, m", decimal=",", floats=f) for f in (None, "h, m"))
    assert whole.vocabularies["floats"].digest == forced.vocabularies["floats"].digest
    assert table(tmp_path, CLEAN, columns="weight", target="age", floats="age")[1].dtype == "float32"
    for number in (2, 10):
        np.save(tmp_path / f"x{number}.npy", np.zeros(1))
    with pytest.raises(legation.ConfigError, match="file 10 before file 2"):
        readers.numpy({"x": str(tmp_path / "x*.npy"), "y": tmp_path / "x2.npy"})
    save(tmp_path / "all/train/cat/0.png", Image.new("L", (2, 1)))
    with pytest.raises(legation.ConfigError, match="would count as a class"):
        readers.image_folder(tmp_path / "all")
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/0.pgm").write_bytes(b"P5 2 1 2 \x01\x02")
    with pytest.raises(legation.SampleError, match="rescaled"):
        readers.image_folder(tmp_path / "all/train/cat", tmp_path / "masks")[0]


def test_a_dataset_that_reuses_its_buffer():
    class Reusing:
        buffer = np.zeros(1)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer, index

    assert next(legation.Dataset(Reusing()).batches(3))[0].tolist() == [[0], [1], [2]]
    for mistake in ("data.csv", (np.zeros(5), np.zeros(5))):
        with pytest.raises(legation.InvalidArgument, match="ArrayDataset"):
            legation.Dataset(mistake)


def test_images_decode_in_order_and_again_after_a_fork(tmp_path):
    for number in range(37):
        save(tmp_path / f"{number:02}.png", Image.fromarray(np.full((2, 2), number, "uint8")))
    dataset = readers.image_folder(tmp_path, mode="L")

    def check():
        assert [image[0, 0] for image in dataset[:]] == list(range(37))

    check()
    (child := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
    child.join(30)
    assert child.exitcode == 0
