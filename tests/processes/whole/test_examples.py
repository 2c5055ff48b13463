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


def scores(name, folder, *arguments):
    pytest.importorskip("torch")
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data"))
    command = [sys.executable, folder / "experiment.py", *map(str, arguments)]
    words = subprocess.check_output(
        command, text=True, cwd=folder, env={**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    ).split()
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


def test_fedbn(tmp_path):
    found = scores("fedbn", tmp_path, 4)
    assert found["fedbn"] > 0.9 > found["fedavg"]


def test_lora(tmp_path):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["<end>", "the", "patient", "has", "no", "a", "fever", "cough", "today"]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(
        tmp_path / "base"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(words), initializer_range=0.2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "base")
    (tmp_path / "notes.txt").write_text("the patient has a fever today\nthe patient has no cough\n" * 50)
    found = scores("lora", tmp_path, "base", "notes.txt", 3)
    assert found["last"] < 0.7 * found["first"] and (tmp_path / "adapter/adapter_model.safetensors").exists()
