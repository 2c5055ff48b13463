"""What `legation demo` does."""

import gc
import time
from functools import partial
from importlib.util import find_spec
from typing import Any

from tqdm import tqdm

from legation import Experiment, LocalFederation
from legation.demo import model
from legation_shared.text import Grid

SITES = ("lima", "oslo", "pune")
EPOCHS = ROUNDS = 40
EPSILON = 8


def site_configs() -> dict[str, Any]:
    return {
        name: {"template": "legation.demo.digits.Digits", "params": {"site": number, "sites": len(SITES)}}
        for number, name in enumerate(SITES)
    }


def run_demo() -> None:
    print("Starting a director and three envoys, under mutual TLS...\n")
    with LocalFederation(site_configs()) as fed:
        print(fed.shards, end="\n\n")
        train, val = fed.dataset("train"), fed.dataset("val")
        weights, start = model.untrained(), time.perf_counter()
        for images, labels in tqdm(train.batches(32, shuffle=True, seed=0, epochs=EPOCHS), "Streaming", unit="batch"):
            model.step(weights, images, labels)
        rate = EPOCHS * len(train) / (time.perf_counter() - start)
        print(f"Trained on the stream: accuracy {model.accuracy(weights, val):.1%}, {rate:,.0f} samples/s")

        print("\nTraining where the data lies, so that only weights leave the sites...")
        submit = partial(fed.submit, model.train, model.untrained(), ROUNDS, seed=0)
        experiments = {"federated": submit(name="Federated")}
        experiments["federated, in masked sums"] = submit(name="Masked", secure=True)
        private = _train_privately(fed) if find_spec("torch") and find_spec("opacus") else None
        alone = fed.run(_train_alone, seed=0)
        rows = [(name, experiment.wait().weights()) for name, experiment in experiments.items()]
        rows += [(f"{name} alone", alone[name]) for name in SITES]
        if private:
            weights = {name: tensor.numpy() for name, tensor in private.wait().weights().items()}
            rows.append((f"{SITES[-1]} alone, private with epsilon {EPSILON}", weights))
        print(Grid(("model", "accuracy"), [(name, f"{model.accuracy(w, val):.1%}") for name, w in rows]).text())


def _train_alone(site: Any) -> model.Weights:
    return model.train(site, model.untrained(), EPOCHS)


def _train_privately(fed: LocalFederation) -> Experiment:
    """The same model, by DP-SGD. At one site only, as each would take seconds to load PyTorch."""
    gc.disable()  # walking PyTorch's modules, as they load and again at the exit, would take two seconds
    import torch

    class Softmax(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.w, self.b = (torch.nn.Parameter(torch.from_numpy(array)) for array in model.untrained().values())

        def forward(self, images: Any) -> Any:
            return images.flatten(1) / 16 @ self.w + self.b

    settings: dict[str, Any] = {"epsilon": EPSILON, "delta": 1e-5, "batch_size": 1000, "steps": 1, "lr": 4}
    loss = torch.nn.functional.cross_entropy
    experiment = fed.train_private(Softmax(), loss, ROUNDS, name="Private", sites=SITES[-1:], **settings)
    gc.freeze()
    gc.enable()
    return experiment
