"""What `legation demo` does."""

import time
from typing import Any

from tqdm import tqdm

from legation import LocalFederation
from legation.demo import model
from legation_shared.text import Grid

SITES = ("lima", "oslo", "pune")
EPOCHS = ROUNDS = 40


def run_demo() -> None:
    print("Starting a director and three envoys, under mutual TLS...\n")
    configs = {
        name: {"template": "legation.demo.digits.Digits", "params": {"site": number, "sites": len(SITES)}}
        for number, name in enumerate(SITES)
    }
    with LocalFederation(configs) as fed:
        print(fed.shards, end="\n\n")
        train, val = fed.dataset("train"), fed.dataset("val")
        weights, start = model.untrained(), time.perf_counter()
        for images, labels in tqdm(train.batches(32, shuffle=True, seed=0, epochs=EPOCHS), "Streaming", unit="batch"):
            model.step(weights, images, labels)
        rate = EPOCHS * len(train) / (time.perf_counter() - start)
        print(f"Trained on the stream: accuracy {model.accuracy(weights, val):.1%}, {rate:,.0f} samples/s")

        print("\nTraining where the data lies, so that only weights leave the sites...")
        federated = fed.submit(model.train, model.untrained(), ROUNDS, name="Federated", seed=0).wait().weights()
        alone = fed.run(_train_alone, seed=0)
        rows = [("federated", federated), *((f"{name} alone", alone[name]) for name in SITES)]
        print(Grid(("model", "accuracy"), [(name, f"{model.accuracy(w, val):.1%}") for name, w in rows]).text())


def _train_alone(site: Any) -> model.Weights:
    return model.train(site, model.untrained(), EPOCHS)
