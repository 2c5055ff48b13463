"""Chooses the accuracy that `validate=True` measures in private training."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.graphs import Graph

_RESHAPING = (
    "View",
    "UnsafeView",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Select",
    "Slice",
    "Permute",
    "Transpose",
    "Clamp",
)


def accuracy_of(model: nn.Module, sample: Tensor, target: Tensor, loss: Graph) -> Callable[[Tensor, Tensor], Tensor]:
    """Makes the function that measures the model's accuracy.

    The model gives a score for each class, or else one logit or chance for each label of 0 or 1.
    """
    with torch.random.fork_rng([]), torch.enable_grad():
        output = model(sample)
    remedy = "Pass validate=score, with a score(output, target) from 0 to 1."
    if not isinstance(output, Tensor):
        raise InvalidArgument(
            f"validate=True needs a model that returns a tensor, not {type(output).__name__}. {remedy}"
        )
    is_binary = output.numel() == target.numel()
    if is_binary:
        has_labels = any(node.operator.startswith("binary_cross_entropy") for node in loss)
    else:
        has_labels = not target.is_floating_point() and output.shape[:1] + output.shape[2:] == target.shape
    if not has_labels:
        raise InvalidArgument(
            f"validate=True measures accuracy, which needs labels with the output's classes second, or a binary cross-"
            f"entropy. The output has shape {tuple(output.shape)}, and the target is {target.dtype} of shape "
            f"{tuple(target.shape)}. {remedy}"
        )
    threshold = 0.5 if _comes_from_a_sigmoid(output.grad_fn) else 0

    def accuracy(output: Tensor, target: Tensor) -> Tensor:
        if is_binary:
            return ((output.reshape(target.shape) > threshold) == (target > 0.5)).float().mean()
        return (output.argmax(1) == target).float().mean()

    return accuracy


def _comes_from_a_sigmoid(step: Any) -> bool:
    while step and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return bool(step) and step.name().startswith(("Sigmoid", "Hardsigmoid", "Softmax"))
