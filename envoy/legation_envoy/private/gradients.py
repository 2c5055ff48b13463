"""Each record's gradient for one tensor, in whichever form is cheapest to measure and to add up."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor

from legation_shared.experiments.graphs import Node

LAYERS = ("linear", "conv1d", "conv2d", "conv3d", "embedding")
_BLOCK = 128  # numbers that are added in float32. Over more, the rounding of a norm would pile up
_LARGEST_INPUT = 1e15  # beyond it, the rounding of a tiny factor could matter


class PerRecord(Protocol):
    def squared_norms(self) -> Tensor:
        """In float64. NaN or infinite for a record that must not count."""

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        """Adds each record's gradient times its factor. One with the factor 0 adds nothing, whatever it holds."""


class Dense:
    def __init__(self, gradients: Tensor) -> None:
        self._rows = gradients.reshape(len(gradients), -1)

    def squared_norms(self) -> Tensor:
        whole = self._rows.shape[1] // _BLOCK * _BLOCK
        blocks = self._rows[:, :whole].unflatten(1, (-1, _BLOCK)), self._rows[:, None, whole:]
        return torch.cat([torch.linalg.vector_norm(part, dim=2) for part in blocks], 1).double().square().sum(1)

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        total.view(-1).addmv_(_counted(self._rows, factors).T, factors)


class Outer:
    """A linear layer's, for one vector a record: the product of two vectors, which is never formed."""

    def __init__(self, inputs: Tensor, slopes: Tensor) -> None:
        self._inputs, self._slopes = inputs, slopes

    def squared_norms(self) -> Tensor:
        inputs, slopes = (torch.linalg.vector_norm(v, dim=1, dtype=torch.float64) for v in (self._inputs, self._slopes))
        return torch.where(inputs < _LARGEST_INPUT, inputs * slopes, math.inf).square()

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        total.addmm_((_counted(self._slopes, factors) * factors[:, None]).T, _counted(self._inputs, factors))


class Rows:
    """An embedding's: only the rows that a record has used."""

    def __init__(self, indices: Tensor, slopes: Tensor) -> None:
        """The slopes of a row that a record uses twice are added first, so the norm is that of what is summed."""
        self._indices, order = indices.sort(dim=1, stable=True)
        slopes = slopes.gather(1, order[..., None].expand_as(slopes))
        firsts = torch.searchsorted(self._indices, self._indices)
        self._slopes = torch.zeros_like(slopes).scatter_add_(1, firsts[..., None].expand_as(slopes), slopes)

    def squared_norms(self) -> Tensor:
        return Dense(self._slopes).squared_norms()

    def add_to(self, total: Tensor, factors: Tensor) -> None:
        scaled = _counted(self._slopes.flatten(1), factors) * factors[:, None]
        total.index_add_(0, self._indices.flatten(), scaled.view(-1, total.shape[1]))


def of_weight(node: Node, shape: torch.Size, inputs: Tensor, slopes: Tensor) -> PerRecord:
    """The gradients for the weight of one of LAYERS, from its inputs and the loss's slopes at its outputs."""
    count = len(inputs)
    if node.operator == "embedding":
        indices, slopes = inputs.reshape(count, -1), slopes.reshape(count, -1, shape[1])
        padding = node.arguments[2] if len(node.arguments) > 2 else -1
        return Rows(indices.clamp(0, shape[0] - 1), slopes.masked_fill((indices == padding)[..., None], 0))
    if node.operator == "linear":
        inputs, slopes = inputs.reshape(count, -1, shape[1]), slopes.reshape(count, -1, shape[0])
        return Outer(inputs[:, 0], slopes[:, 0]) if inputs.shape[1] == 1 else Dense(slopes.transpose(1, 2) @ inputs)
    return Dense(_of_a_kernel(node.arguments[3:], shape, inputs, slopes))


def of_bias(node: Node, shape: torch.Size, slopes: Tensor) -> PerRecord:
    """The gradients for a layer's bias. `shape` is that of its weight."""
    slopes = slopes if node.operator == "linear" else slopes.movedim(1 - len(shape), -1)
    return Dense(slopes.reshape(len(slopes), -1, shape[0]).sum(1))


def _of_a_kernel(settings: list[Any], shape: torch.Size, inputs: Tensor, slopes: Tensor) -> Tensor:
    """Takes the route that is quicker for the layer."""
    defaults: list[Any] = [[1], [0], [1], 1]  # stride, padding, dilation and groups
    settings = settings + defaults[len(settings) :]
    is_narrow = slopes[0].numel() <= shape[0] ** 2 and settings[-1] == 1  # no more places than channels
    return (_by_patches if is_narrow else _by_groups)(settings, shape, inputs, slopes)


def _by_patches(settings: list[Any], shape: torch.Size, inputs: Tensor, slopes: Tensor) -> Tensor:
    """The slopes at each place times the patch of the input there."""
    count, dimensions = len(inputs), len(shape) - 2
    stride, padding, dilation = ((values * dimensions)[:dimensions] for values in settings[:3])
    patches = inputs.reshape(-1, *inputs.shape[-1 - dimensions :])
    patches = torch.constant_pad_nd(patches, [side for size in reversed(padding) for side in (size, size)])
    for axis, (size, step, gap) in enumerate(zip(shape[2:], stride, dilation, strict=True)):
        patches = patches.unfold(2 + axis, gap * (size - 1) + 1, step)[..., ::gap]
    patches = patches.movedim(1, 1 + dimensions).reshape(count, -1, shape[1:].numel())
    slopes = slopes.movedim(-1 - dimensions, -1).reshape(count, -1, shape[0])
    return slopes.transpose(1, 2) @ patches


def _by_groups(settings: list[Any], shape: torch.Size, inputs: Tensor, slopes: Tensor) -> Tensor:
    """One convolution in which each record is a group of channels."""
    count, dimensions = len(inputs), len(shape) - 2
    stride, padding, dilation, groups = settings

    def grouped(tensor: Tensor) -> Tensor:
        return tensor.reshape(count, -1, *tensor.shape[-1 - dimensions :]).transpose(0, 1).flatten(1, 2)

    kernels = inputs.new_empty(1).expand(count * shape[0], *shape[1:])
    wanted = [False, True, False]  # of the input's, the weight's and the bias's gradients
    found = torch.ops.aten.convolution_backward(
        grouped(slopes), grouped(inputs), kernels, None, stride, padding, dilation, False, [0], count * groups, wanted
    )
    return found[1].reshape(count, -1)


def _counted(rows: Tensor, factors: Tensor) -> Tensor:
    """Zeroes the rows whose factor is 0, as multiplying would leave a NaN in them."""
    return rows if factors.all() else torch.where(factors[:, None] != 0, rows, 0.0)
