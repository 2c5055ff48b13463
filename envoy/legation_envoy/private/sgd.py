"""DP-SGD (Abadi et al., 2016): Poisson sampling, each record's gradient clipped, and Gaussian noise on their sum."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from legation_envoy.private.clipping import Clipping
from legation_envoy.private.interpreter import Interpreter
from legation_envoy.private.randomness import Secret
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.private import Private

Batch = Sequence[Tensor]
Weights = Mapping[str, Tensor]


class PrivateModel:
    def __init__(self, private: Private, constants: Weights, weights: Weights, device: str = "cpu") -> None:
        """Tries the graphs on blank records, and raises InvalidArgument if they fail. That never depends on data."""
        self._private, self._device = private, device
        constants, weights = self._placed(constants), self._placed(weights)
        blank = [torch.zeros((), dtype=getattr(torch, dtype)).expand(1, *shape) for dtype, shape in private.fields]
        self._passes = {
            name: Clipping(Interpreter(graph, constants), blank, weights, private.trained if name == "train" else [])
            for name, graph in private.graphs.items()
        }
        try:
            two_blanks = [torch.cat([field, field]) for field in blank]
            self.train(weights, [blank, two_blanks], expected_size=1, noise=0, secret=Secret())
            if "validate" in self._passes:
                self.validate(weights, [blank], noise=0, secret=Secret())
        except Exception as error:
            raise InvalidArgument(f"The model cannot be trained record by record: {str(error)[:300]}") from None
        self.take_unusable()
        for each in self._passes.values():
            each.hides_errors = True

    def take_unusable(self) -> int:
        """How often a record has counted as zero since the last call."""
        count = self._passes["train"].unusable
        self._passes["train"].unusable = 0
        return count

    def _placed(self, tensors: Weights) -> dict[str, Tensor]:
        return {name: tensor.to(self._device) for name, tensor in tensors.items()}

    def _on_device(self, batch: Batch) -> list[Tensor]:
        return [field.to(self._device) for field in batch]

    def train(
        self, weights: Weights, batches: Iterable[Batch], expected_size: float, noise: float, secret: Secret
    ) -> dict[str, Tensor]:
        """A step for each batch, even an empty one. Dividing by a batch's own size would give that size away."""
        private = self._private
        flat = torch.cat([weights[name].flatten() for name in private.trained]).to(self._device)
        total = torch.zeros_like(flat)
        totals = self._views(total, weights)
        weights = self._placed(weights) | self._views(flat, weights)
        for batch in batches:
            self._passes["train"].add(totals, self._on_device(batch), weights, private.clip)
            noised = secret.noised(total, noise * private.clip, private.clip)
            flat.sub_(noised, alpha=private.lr / expected_size)
            total.zero_()
        return weights

    def _views(self, flat: Tensor, like: Weights) -> dict[str, Tensor]:
        names = self._private.trained
        parts = flat.split([like[name].numel() for name in names])
        return {name: part.view(like[name].shape) for name, part in zip(names, parts, strict=True)}

    def validate(self, weights: Weights, batches: Iterable[Batch], noise: float, secret: Secret) -> float:
        """The noised sum of the records' scores."""
        weights = self._placed(weights)
        total = sum(self._passes["validate"].total_score(self._on_device(batch), weights) for batch in batches)
        return float(secret.noised(torch.tensor([total], dtype=torch.float64), noise, 1))
