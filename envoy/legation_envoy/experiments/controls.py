"""A site's half of SCAFFOLD (Karimireddy et al., 2020, option II)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from legation_shared.encoding import Buffer
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.forms import Form
from legation_shared.experiments.tensors import is_tensor, to_tensor
from legation_shared.experiments.weights import Weights, as_arrays


class Correction:
    """One round. In the paper's terms, `_start` is x, `_server` is c and `_own` is this site's c_i."""

    def __init__(self, form: Form, weights: Buffer, server: Buffer, kept: dict[str, Any] | None) -> None:
        """`kept` is what `finish` returned last, or None to start from zeros."""
        self._form = form
        self._first_names = {name: first for _, name, first in form.ties}
        self._server = form.controls.unflatten(server)
        start = form.layout.unflatten(weights)
        self._start = {name: start[name].astype(control.dtype) for name, control in self._server.items()}
        self._own = kept["own"] if kept else {name: np.zeros_like(control) for name, control in self._server.items()}
        self._examples = kept["examples"] if kept else 0
        self._differences: Weights = {}
        self._corrected: Weights = {}
        self._lr_sums: dict[str, float] = {}

    def apply(self, model: Any, lr: float) -> None:
        """Adds the step -lr (c - c_i) to each tensor that is trained."""
        lr = float(lr)
        if not 0 <= lr < math.inf:
            raise InvalidArgument(f"site.correct got the learning rate {lr}; expected a number that is at least 0.")
        if not isinstance(model, Mapping):
            model = {name: value for name, value in model.named_parameters() if value.requires_grad}
        tensors = {self._first_names.get(name, name): value for name, value in model.items()}
        for name in tensors.keys() & self._server.keys():
            value = self._corrected[name] = tensors[name]
            if is_tensor(value):
                value.detach().sub_(self._difference(name, value), alpha=lr)
            elif isinstance(value, np.ndarray):
                value -= (lr * self._difference(name, value)).astype(value.dtype)
            else:
                raise InvalidArgument(
                    f'site.correct cannot change "{name}", a {type(value).__name__}, in place. Use an array.'
                )
            self._lr_sums[name] = self._lr_sums.get(name, 0) + lr

    def _difference(self, name: str, like: Any) -> Any:
        if name not in self._differences:
            difference = np.asarray(self._server[name] - self._own[name])
            self._differences[name] = to_tensor(difference).to(like.device) if is_tensor(like) else difference
        return self._differences[name]

    def _is_untrained(self, arrays: Weights) -> bool:
        return all(np.array_equal(arrays[name], self._start[name]) for name in self._corrected)

    def finish(self, weights: Any, examples: float) -> tuple[list[Buffer], dict[str, Any]]:
        """Returns the change to send, and what to keep. The director multiplies that change by `examples`."""
        if not any(self._lr_sums.values()):
            raise InvalidArgument(
                "Scaffold corrects each local step, but train corrected none. Call site.correct(model, lr) after each "
                "step of SGD, with a model whose parameters have the names that were submitted."
            )
        arrays = {self._first_names.get(name, name): array for name, array in as_arrays(weights).items()}
        if self._is_untrained(as_arrays(self._corrected)) and not self._is_untrained(arrays):
            raise InvalidArgument(
                "site.correct was given weights that no step changed, so training went on without it. Pass the model "
                "that is trained, as in site.correct(model, lr)."
            )
        own, change = dict(self._own), {}
        for name, before in self._own.items():
            if lr_sum := self._lr_sums.get(name):
                start = self._start[name]
                with np.errstate(invalid="ignore"):
                    moved = np.where(np.isinf(start), 0, start - arrays[name].astype(before.dtype))
                own[name] = np.asarray(before - self._server[name] + moved / lr_sum, before.dtype)
            change[name] = np.asarray(own[name] - before * (self._examples / examples), before.dtype)
        return list(self._form.controls.flatten(change)), {"own": own, "examples": examples}
