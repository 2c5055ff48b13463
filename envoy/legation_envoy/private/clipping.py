"""The sum of records' gradients, each clipped to a norm. One record moves it by no more than that norm."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from legation_envoy.private import gradients
from legation_envoy.private.gradients import LAYERS, Dense, PerRecord
from legation_envoy.private.interpreter import Interpreter
from legation_envoy.private.operators import Guarded
from legation_shared.experiments.graphs import Graph

T = TypeVar("T")
_CHUNK_NUMBERS = 1 << 24  # held at once, by as many records as fit
_LEAST_FACTOR = 1e-30  # well within float32's range. A record that needs a smaller one counts as zero
_MARGIN = 1 + 2.0**-19  # for the rounding of a norm


class _Layer(NamedTuple):
    """A node whose weight is used nowhere else, so that its gradient follows from its input and its slopes."""

    at: int
    input_place: int
    weight: str
    bias: str | None


class Clipping:
    def __init__(
        self, interpreter: Interpreter, blank: Sequence[Tensor], weights: Mapping[str, Tensor], trained: Sequence[str]
    ) -> None:
        """`blank` is a record that holds no data. Raises InvalidArgument if the graph fails or is too large."""
        self._interpreter = interpreter
        self.hides_errors = False
        """Whether a record on which the graph raises counts as zero."""
        self.unusable = 0
        """How many records have counted as zero. That is not noised."""
        self._shapes, numbers = interpreter.measure(blank, weights)
        self._layers = list(_layers(interpreter.graph, weights, trained))
        in_layers = {name for layer in self._layers for name in (layer.weight, layer.bias)}
        self._copied = [name for name in trained if name not in in_layers]
        formed = [*self._copied, *(layer.weight for layer in self._layers if self._is_formed(layer))]
        self._chunk = max(1, _CHUNK_NUMBERS // (1 + numbers + sum(weights[name].numel() for name in formed)))

    def _is_formed(self, layer: _Layer) -> bool:
        """Whether each record's gradient for its weight is held whole."""
        operator, shape = self._interpreter.graph[layer.at].operator, self._shapes[layer.at]
        return operator != "embedding" and not (operator == "linear" and shape[:-1].numel() == 1)

    def add(
        self, totals: Mapping[str, Tensor], batch: Sequence[Tensor], weights: Mapping[str, Tensor], clip: float
    ) -> None:
        """Adds to `totals`. A record counts as zero if it is unsound, or its gradient is not finite."""
        for found, is_sound in self._results(batch, lambda chunk: self._gradients(chunk, weights)):
            if found:
                norms = torch.stack([gradient.squared_norms() for gradient in found.values()]).sum(0).sqrt()
                factors = (clip / _MARGIN / norms).clamp(max=1)
                self.unusable += int((~is_sound | ~norms.isfinite()).sum())
                factors = torch.where(is_sound & (factors > _LEAST_FACTOR), factors, 0.0).float()
                for name, gradient in found.items():
                    gradient.add_to(totals[name], factors)

    def total_score(self, batch: Sequence[Tensor], weights: Mapping[str, Tensor]) -> float:
        """The sum of the graph's results, each held to between 0 and 1."""
        total = 0.0
        for scores, is_sound, _ in self._results(batch, lambda chunk: self._forward(chunk, weights, {}, {})):
            total += float(torch.where(is_sound, scores.double().nan_to_num(0).clamp(0, 1), 0.0).sum())
        return total

    def _results(self, batch: Sequence[Tensor], run: Callable[[list[Tensor]], T], length: int = 0) -> Iterator[T]:
        """Runs each chunk. No operator should raise on a value, but if one did, the error would tell of a record."""
        length = length or self._chunk
        for start in range(0, len(batch[0]), length):
            chunk = [field[start : start + length] for field in batch]
            try:
                yield run([field[:, None] for field in chunk])
            except Exception:
                if not self.hides_errors:
                    raise
                if length > 1:
                    yield from self._results(chunk, run, 1)
                else:
                    self.unusable += 1

    def _forward(
        self, chunk: list[Tensor], weights: Mapping[str, Tensor], copies: dict[str, Tensor], probes: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
        """Each record's result and soundness, and the layers' inputs. A probe is zeros added to a layer's output."""
        places = {layer.at: layer.input_place for layer in self._layers}

        def run(record: list[Tensor], copies: dict[str, Tensor], probes: dict[int, Tensor]) -> Any:
            guarded, inputs = Guarded(), {}

            def visit(at: int, arguments: list[Any], result: Any) -> Any:
                if at not in probes:
                    return result
                inputs[at] = arguments[places[at]].detach()
                return result + probes[at]

            result = self._interpreter.run(record, {**weights, **copies}, visit, guarded)
            is_a_number = result == result
            return result, torch.stack([is_a_number, *guarded.checks]).all(), inputs

        found: tuple[Tensor, Tensor, dict[int, Tensor]] = torch.vmap(run, randomness="different")(chunk, copies, probes)
        return found

    def _gradients(self, chunk: list[Tensor], weights: Mapping[str, Tensor]) -> tuple[dict[str, PerRecord], Tensor]:
        count = len(chunk[0])
        zero = torch.zeros((), device=chunk[0].device)
        copies = {name: weights[name].expand(count, *weights[name].shape).requires_grad_() for name in self._copied}
        probes = {layer.at: zero.expand(count, *self._shapes[layer.at]).requires_grad_() for layer in self._layers}
        losses, is_sound, inputs = self._forward(chunk, weights, copies, probes)
        if not losses.requires_grad:
            return {}, is_sound
        slopes = torch.autograd.grad(losses.sum(), [*copies.values(), *probes.values()], allow_unused=True)
        found: dict[str, PerRecord] = {}
        for name, slope in zip(copies, slopes, strict=False):
            if slope is not None:
                found[name] = Dense(slope)
        for layer, slope in zip(self._layers, slopes[len(copies) :], strict=True):
            if slope is not None:
                node, shape = self._interpreter.graph[layer.at], weights[layer.weight].shape
                found[layer.weight] = gradients.of_weight(node, shape, inputs[layer.at], slope)
                if layer.bias:
                    found[layer.bias] = gradients.of_bias(node, shape, slope)
        return found, is_sound


def _layers(graph: Graph, weights: Mapping[str, Tensor], trained: Sequence[str]) -> Iterator[_Layer]:
    names = {at: node.arguments[0] for at, node in enumerate(graph) if node.operator == "weight"}
    uses = Counter(names[at] for node in graph for at in node.inputs() if at in names)
    alone = {at: name for at, name in names.items() if uses[name] == 1 and name in trained}

    def name_at(arguments: list[Any], place: int) -> str | None:
        is_node = len(arguments) > place and isinstance(arguments[place], dict)
        return alone.get(arguments[place].get("node")) if is_node else None

    for at, node in enumerate(graph):
        if node.operator not in LAYERS:
            continue
        is_embedding = node.operator == "embedding"
        weight_place, input_place = (0, 1) if is_embedding else (1, 0)
        weight = name_at(node.arguments, weight_place)
        if weight and weights[weight].ndim > 1:
            bias = None if is_embedding else name_at(node.arguments, 2)
            is_usual = bias and weights[bias].shape == weights[weight].shape[:1]
            yield _Layer(at, input_place, weight, bias if is_usual else None)
