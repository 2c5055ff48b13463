"""Volumes, beside nibabel and pydicom on the files that they ship."""

import itertools
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from scans import AFFINE, VOXELS, write_nifti, write_series

import legation
from legation import readers

NIFTI = Path(nibabel.__file__).parent / "tests/data"
DICOM = Path(pydicom.__file__).parent / "data/test_files"


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "standard.nii.gz"]
)
def test_nifti_is_what_nibabel_gives(name):
    expected = nibabel.as_closest_canonical(nibabel.load(NIFTI / name)).get_fdata()
    assert np.array_equal(readers.volumes(NIFTI / name, dtype="float64")[0], expected)
    assert np.array_equal(readers.volumes(NIFTI / name)[0], expected.astype("float32"))


@pytest.mark.parametrize("name", ["CT_small.dcm", "MR_small_RLE.dcm", "dicomdirtests/98892001/CT5N"])
def test_dicom_is_what_pydicom_gives(name):
    files = sorted((DICOM / name).iterdir()) if (DICOM / name).is_dir() else [DICOM / name]
    slices = sorted(map(pydicom.dcmread, files), key=lambda found: float(found.ImagePositionPatient[2]))
    assert np.allclose(slices[0].ImageOrientationPatient, [1, 0, 0, 0, 1, 0])
    stacked = np.stack([pydicom.pixels.apply_modality_lut(found.pixel_array, found) for found in slices])
    assert np.array_equal(readers.volumes(DICOM / name)[0], stacked.T[::-1, ::-1])


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, -1), (-1, -1, 1)], ids=str)
def test_every_orientation_comes_out_alike(tmp_path, axes, flips):
    stored = nibabel.Nifti1Image(VOXELS, AFFINE).as_reoriented(np.column_stack([axes, flips]))
    write_series(tmp_path / "images/a", np.asarray(stored.dataobj), stored.affine)
    write_nifti(tmp_path / "images/b.nii.gz", np.asarray(stored.dataobj), stored.affine)
    for name in ("a.nii", "b.nii"):
        write_nifti(tmp_path / "masks" / name, VOXELS % 3)
    images, masks = next(readers.volumes(tmp_path / "images", tmp_path / "masks").batches(2))
    assert (images == VOXELS).all() and (masks == VOXELS % 3).all()
    assert (images.shape, images.dtype, masks.dtype) == ((2, 3, 4, 5), "float32", "int16")


def test_masks_of_another_geometry_are_all_refused(tmp_path):
    moved, stretched = AFFINE.copy(), AFFINE @ np.diag([1, 1, 1.2, 1])
    moved[0, 3] += 1
    masks = {"moved": (VOXELS, moved), "stretched": (VOXELS, stretched), "cut": (VOXELS[1:], AFFINE)}
    for name, mask in masks.items():
        write_nifti(tmp_path / f"images/{name}.nii")
        write_nifti(tmp_path / f"masks/{name}.nii", *mask)
    with pytest.raises(legation.ConfigError, match="(?s)3 problems.*cut.nii.*shapes.*moved.nii.*1 mm.*stretched.nii"):
        readers.volumes(tmp_path / "images", tmp_path / "masks")
    write_nifti(tmp_path / "blended/cut.nii", VOXELS / 7)
    with pytest.raises(legation.SampleError, match="not whole numbers"):
        readers.volumes(tmp_path / "images/cut.nii", tmp_path / "blended")[0]


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda files: files[1].unlink(), "uneven gaps"),
        (lambda files: shutil.copy(files[0], f"{files[0]} copy"), "several slices at one position"),
        (lambda files: files[0].write_bytes(files[0].read_bytes()[:400]), "damaged"),
        (lambda files: write_nifti(files[0].parent / "a.nii", affine=None), "how it is oriented"),
        (lambda files: shutil.copy(DICOM / "SC_rgb_rle.dcm", files[0].parent), "in colour"),
        (lambda files: shutil.copy(DICOM / "rtdose.dcm", files[0].parent), "several slices"),
    ],
    ids=range(6),
)
def test_a_series_that_would_be_misread_is_refused_without_its_tags(tmp_path, spoil, expected):
    spoil(write_series(tmp_path / "a", np.zeros((5, 2, 2)), patient="Nordmann"))
    with pytest.raises(legation.ConfigError, match=expected) as caught:
        readers.volumes(tmp_path)
    assert "Nordmann" not in str(caught.value)


def test_a_file_for_each_sample_in_mixed_sizes(tmp_path):
    for number in range(8):
        (folder := tmp_path / ("sick", "well")[number % 2]).mkdir(exist_ok=True)
        np.save(folder / f"{number}.npy", np.full((12, 2, 2 + number // 6), number))
    dataset = readers.volumes(tmp_path)
    volumes, labels = next(dataset.batches(8))
    assert [(volume[0, 0, 0], volume.shape[2]) for volume in volumes[2:5]] == [(4, 2), (6, 3), (1, 2)]
    assert labels.tolist() == dataset.labels().tolist() == [0] * 4 + [1] * 4
    np.save(tmp_path / "sick/0.npy", np.ones((12, 2, 2), int))
    with pytest.raises(legation.DataChanged):
        dataset[0]


def test_patients_are_not_taken_for_classes(tmp_path):
    for patient in "abc":
        for series in "12":
            write_series(tmp_path / patient / series, patient=patient)
    with pytest.raises(legation.ConfigError, match="would count as classes"):
        readers.volumes(tmp_path)
    assert next(readers.volumes(tmp_path, classes=[]).batches(9)).shape == (6, 3, 4, 5)
    write_series(tmp_path / "val/1", patient="a")
    write_series(tmp_path / "val/2", patient="d")
    with pytest.raises(legation.ConfigError, match='"PatientID", such as .a., are in both'):
        readers.Volumes({"train": tmp_path / "a", "val": tmp_path / "val"})
    for name in itertools.product("xyz", ["t1.nii", "t2.nii"]):
        write_nifti(tmp_path.joinpath("brains", *name))
    with pytest.raises(legation.ConfigError, match="would count as classes"):
        readers.volumes(tmp_path / "brains")


def pictures(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), number).save(folder / name)


def test_labels_come_from_a_table_without_decoding(tmp_path):
    pictures(tmp_path / "x", "007.png", "p1/view.png", "p2/view.png")
    (tmp_path / "x/007.png").write_text("no image")
    (table := tmp_path / "t.csv").write_text(
        "image;dx;a;b\nall\\p2\\VIEW.jpg;cold;0;1\n7;flu;1;\np1/view;flu;1;1\n9;flu;0;0\n"
    )

    def labels(**given):
        return readers.image_folder(tmp_path / "x", labels={"path": table, "file": "image"} | given).labels().tolist()

    assert labels(target="dx") == [1, 1, 0] and labels(target="dx", classes=["flu", "cold"]) == [0, 0, 1]
    assert labels(target=["b", "a"], missing=-1) == [[-1, 1], [1, 1], [1, 0]]
    with pytest.raises(legation.ConfigError, match='"b" has gaps'):
        labels(target=["b", "a"])
    for text, expected in (
        ("7,a\np1/view,a\n", r"no row for 1 file\(s\): \['p2/view.png"),
        ("7,a\nview,a\n", "could mean"),
        ("7,a\n7.png,b\np1/view,a\np2/view,a\n", "several rows for 1"),
    ):
        table.write_text(f"image,label\n{text}")
        with pytest.raises(legation.ConfigError, match=expected):
            readers.image_folder(tmp_path / "x", labels=table)


def test_one_folder_is_not_both_train_and_val(tmp_path):
    pictures(tmp_path, "a.png")
    write_nifti(tmp_path / "a.nii")
    for reader in (readers.ImageFolder, readers.Volumes):
        with pytest.raises(legation.ConfigError, match='in both "train" and "val"'):
            reader({"train": tmp_path, "val": f"{tmp_path}/."})
