"""Steps of DP-SGD beside Opacus's, and the accuracy of both at one epsilon."""

import statistics
import time
import warnings
from itertools import pairwise

import numpy as np
import torch
from harness import Result, isolated
from torch import nn
from torch.nn import functional

import legation
from legation.demo.digits import Digits

BATCH, SIZE = 64, 6400


def mlp(width=128):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, 10))


def cnn(width=16):
    first = nn.Conv2d(1, width, 8, 2, 3), nn.ReLU(), nn.MaxPool2d(2, 1)
    second = nn.Conv2d(width, 2 * width, 4, 2), nn.GroupNorm(4, 2 * width), nn.ReLU(), nn.MaxPool2d(2, 1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32 * width, 32), nn.ReLU(), nn.Linear(32, 10))


def images():
    random = np.random.default_rng(0)
    return random.random((SIZE, 1, 28, 28), "float32"), random.integers(10, size=SIZE)


def our_step_ms(build, width, steps):
    """Through `fed.train_private` at one site: with reading, the ledger, the director and checkpoints."""
    with legation.simulate(legation.ArrayDataset(*images()), 1, sandbox=True) as fed:
        exp = fed.train_private(build(width), functional.cross_entropy, 8, epsilon=3, delta=1e-5, steps=steps)
        clock = []
        for number in range(1, 9):
            while exp._ask("Get", wait=10, number=number).round < number:
                assert not exp.error
            clock.append(time.perf_counter())
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(clock)) / steps


def opacus_steps(model, x, y, noise, lr, steps, mode="hooks"):
    """Yields after each. It gets its batches by indexing tensors in memory, not through a DataLoader."""
    import opacus

    warnings.simplefilter("ignore")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), BATCH)
    parts = {"module": model, "optimizer": torch.optim.SGD(model.parameters(), lr), "data_loader": loader}
    loss = nn.CrossEntropyLoss()
    made = opacus.PrivacyEngine().make_private(
        **parts, criterion=loss, noise_multiplier=noise, max_grad_norm=1, grad_sample_mode=mode
    )
    (model, optimiser), loss = made[:2], made[2] if mode == "ghost" else loss
    optimiser.expected_batch_size = BATCH
    for _ in range(steps):
        drawn = torch.rand(len(x)) < BATCH / len(x)
        optimiser.zero_grad()
        loss(model(x[drawn]), y[drawn]).backward()
        optimiser.step()
        yield


def their_step_ms(build, width, steps, mode):
    x, y = map(torch.from_numpy, images())
    clock = [time.perf_counter() for _ in opacus_steps(build(width), x, y, 1, 0.1, 4 * steps + 1, mode)]
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(clock[::steps])) / steps


def accuracies(runs=12):
    """Mean percentages on the held-out digits, at epsilon 3 and from the same first weights."""
    from opacus.accountants.utils import get_noise_multiplier

    (x, y), (val_x, val_y) = (
        next(iter(legation.Dataset(Digits().get_dataset(n)).batches(9999))) for n in ("train", "val")
    )
    x, val_x = (torch.from_numpy(images).flatten(1) / 16 for images in (x, val_x))
    noise = get_noise_multiplier(
        target_epsilon=3, target_delta=1e-5, sample_rate=BATCH / len(x), steps=400, accountant="prv"
    )
    ours, theirs = [], []
    with legation.simulate(legation.ArrayDataset(x.numpy(), y), 1) as fed:
        for _ in range(runs):
            model = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
            exp = fed.train_private(model, functional.cross_entropy, 4, epsilon=3, delta=1e-5, steps=100, lr=0.3)
            list(opacus_steps(model, x, torch.from_numpy(y), noise, 0.3, 400))
            for found in (theirs, ours):
                with torch.no_grad():
                    found.append(100 * (model.eval()(val_x).argmax(1).numpy() == val_y).mean())
                model.load_state_dict(exp.wait(progress=False).weights())
    return statistics.mean(ours), statistics.mean(theirs)


def run():
    for build, width, steps, target in ((mlp, 128, 100, 2), (mlp, 2048, 10, 2), (cnn, 64, 20, 1)):
        count = sum(parameter.numel() for parameter in build(width).parameters())
        name = f"A private step, {build.__name__.upper()} of {count:,} parameters"
        ours = isolated(our_step_ms, build, width, steps)
        yield Result(name, "ms", ours, "Opacus", isolated(their_step_ms, build, width, steps, "hooks"), target)
        ghost = isolated(their_step_ms, build, width, steps, "ghost")
        yield Result(name, "ms", ours, "Opacus, ghost clipping", ghost, 1)
    ours, theirs = isolated(accuracies)
    yield Result("Errors on the digits at epsilon 3", "%", 100 - ours, "Opacus", 100 - theirs, at_most=101 - theirs)
