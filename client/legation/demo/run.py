"""What `legation demo` does."""

import time

from tqdm.auto import tqdm

from legation import LocalFederation
from legation.demo import model

SITES = ("lima", "oslo", "pune")
EPOCHS = 40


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
