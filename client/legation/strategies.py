"""Strategies for `fed.submit`, and helpers for training loops and for aggregating in the notebook."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from legation_shared.errors import InvalidArgument
from legation_shared.experiments import aggregation
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.forms import Form
from legation_shared.experiments.strategies import (
    FedAdagrad,
    FedAdam,
    FedAvg,
    FedAvgM,
    FedYogi,
    GeometricMedian,
    Krum,
    Median,
    Scaffold,
    Strategy,
    TrimmedMean,
)
from legation_shared.experiments.tensors import is_tensor
from legation_shared.experiments.weights import Weights

__all__ = [
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedProx",
    "FedYogi",
    "GeometricMedian",
    "Krum",
    "Median",
    "Scaffold",
    "Strategy",
    "TrimmedMean",
    "aggregate",
]


def aggregate(
    strategy: Strategy, weights: Weights, updates: Sequence[Weights], counts: Sequence[float], state: Any = None
) -> tuple[Weights, Any]:
    """One round of a strategy, exactly as the director does it. Pass the state returned to the next call."""
    if not updates or len(updates) != len(counts) or not all(0 < n < np.inf for n in counts):
        raise InvalidArgument(
            f"Found {len(updates)} updates and the counts {list(counts)}; expected at least one update, each with a "
            "count above 0."
        )
    if isinstance(strategy, Scaffold):
        raise InvalidArgument("Scaffold also needs the sites' control variates, so it works only in fed.submit.")
    strategy.check_sites(len(updates))
    form = Form.of(weights)
    layout = form.layout
    model, *blobs = (MemoryBlob(layout.size) for _ in range(len(updates) + 1))
    for blob, tensors in zip((model, *blobs), (weights, *updates), strict=True):
        for piece in form.flatten(tensors):
            blob.append(piece)
        aggregation.check_values(layout, blob, model)
    after = MemoryBlob(layout.size), MemoryBlob(aggregation.slots_size(layout, strategy))
    aggregation.aggregate(layout, strategy, blobs, counts, (model, state), after)
    return form.weights(after[0].data), after[1]


class FedProx:
    """The proximal term of Li et al., 2020, which keeps local training near the round's `weights`.

    Create it before training; it copies them.
    """

    def __init__(self, weights: Weights, mu: float) -> None:
        self._anchor = {name: w.detach().clone() if is_tensor(w) else np.array(w) for name, w in weights.items()}
        self._mu = mu

    def _changes(self, model: Any) -> Weights:
        current = model if isinstance(model, Mapping) else dict(model.named_parameters())
        for name, value in current.items():
            if is_tensor(value):
                import torch

                self._anchor[name] = torch.as_tensor(self._anchor[name], device=value.device)
        return {name: value - self._anchor[name] for name, value in current.items()}

    def penalty(self, model: Any) -> Any:
        """mu / 2 × the squared distance, to add to the loss. Takes an `nn.Module` or a dict of weights."""
        return self._mu / 2 * sum((change * change).sum() for change in self._changes(model).values())

    def gradient(self, weights: Weights) -> Weights:
        """The penalty's gradient, for loops without autograd."""
        return {name: self._mu * change for name, change in self._changes(weights).items()}
