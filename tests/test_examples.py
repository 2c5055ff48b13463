"""The examples, on small generated folders with the real data sets' layout."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import ROOT

RANDOM = np.random.default_rng(0)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype("uint8")).save(path)


def scores(name, folder, rounds):
    pytest.importorskip("torch")
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data"))
    command = [sys.executable, folder / "experiment.py", str(rounds)]
    words = subprocess.check_output(command, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}).split()
    return dict(zip(words[::2], map(float, words[1::2]), strict=True))


def test_kvasir(tmp_path):
    for number in range(40):
        mask = np.zeros((*RANDOM.integers(60, 90, 2), 3))
        top, left = RANDOM.integers(30, size=2)
        mask[top : top + 30, left : left + 30] = 255
        save(tmp_path / f"data/segmented-images/masks/{number}.jpg", mask)
        save(
            tmp_path / f"data/segmented-images/images/{number}.jpg", mask * [0.6, 0, 0] + RANDOM.random(mask.shape) * 90
        )
    assert scores("kvasir", tmp_path, 4)["dice"] > 0.8


def test_market(tmp_path):
    for folder, people in (
        ("bounding_box_train", range(1, 9)),
        ("query", range(9, 17)),
        ("bounding_box_test", range(9, 17)),
    ):
        for person in people:
            clothes = np.random.default_rng(person).integers(200, size=(2, 1, 3)).repeat(64, 0)
            for camera in (1, 2, 3):
                name = f"{person:04}_c{camera}s1_000451_03.jpg"
                save(tmp_path / "data" / folder / name, clothes + RANDOM.integers(50, size=(128, 64, 3)))
        (tmp_path / "data" / folder / "-1_c1s1_000401_03.jpg").write_text("junk that must not be opened")
        (tmp_path / "data" / folder / "Thumbs.db").touch()
    found = scores("market", tmp_path, 2)
    assert found["rank1"] > 0.9 and found["mAP"] > 0.9
