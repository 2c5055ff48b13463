"""The operators that Legation runs in place of PyTorch's. None raises on a value.

An index that is out of range is moved into it, and the record is marked, so that it counts as zero.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NO_REDUCTION, _MEAN = 0, 1


class Guarded:
    """For one record. The methods have the names and the arguments of ATen's operators."""

    def __init__(self) -> None:
        self.checks: list[Tensor] = []
        """Truths that all hold for a sound record."""
        self.hidden_numbers = 0
        """How many the operators have held beside their results."""

    def within(self, indices: Tensor, size: int, lowest: int = 0) -> Tensor:
        if indices.dtype != torch.int64:
            raise TypeError(f"indices must be int64, not {indices.dtype}; a mask would make a shape depend on data")
        moved = indices.clamp(lowest, size - 1)
        self.checks.append((moved == indices).all())
        return moved

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if not isinstance(dtype, torch.dtype):
            raise TypeError("expected a dtype")
        return tensor.to(dtype)

    def getitem(self, results: Any, at: int) -> Any:
        if not isinstance(results, list | tuple) or type(at) is not int:
            raise TypeError("expected an operator's results, and a number")
        return results[at]

    def dropout(self, tensor: Tensor, p: float, train: bool) -> Tensor:
        return functional.dropout(tensor, p, train is not False)

    def feature_dropout(self, tensor: Tensor, p: float, train: bool) -> Tensor:
        channels = torch.ones_like(tensor[(..., *[slice(1)] * (tensor.ndim - 2))])
        return tensor * self.dropout(channels, p, train)

    def max_pool2d(self, tensor: Tensor, *settings: Any) -> Tensor:
        """With the channels last in memory, which is several times faster."""
        pooled: Tensor = torch.ops.aten.max_pool2d(tensor.movedim(-3, -1).contiguous().movedim(-1, -3), *settings)
        return pooled.contiguous()

    def embedding(self, weight: Tensor, indices: Tensor, padding_idx: int = -1, by_frequency: bool = False) -> Tensor:
        if by_frequency:
            raise ValueError("scale_grad_by_freq is not supported; leave it out")
        rows = functional.embedding(self.within(indices, len(weight)), weight)
        return rows if padding_idx < 0 else torch.where((indices == padding_idx)[..., None], rows.detach(), rows)

    def gather(self, tensor: Tensor, dim: int, indices: Tensor) -> Tensor:
        return tensor.gather(dim, self.within(indices, tensor.shape[dim]))

    def index_select(self, tensor: Tensor, dim: int, indices: Tensor) -> Tensor:
        return tensor.index_select(dim, self.within(indices, tensor.shape[dim]))

    def index(self, tensor: Tensor, indices: list[Tensor | None]) -> Tensor:
        sized = zip(indices, tensor.shape[: len(indices)], strict=True)
        return tensor[tuple(slice(None) if some is None else self.within(some, size, -size) for some, size in sized)]

    def one_hot(self, indices: Tensor, classes: int = -1) -> Tensor:
        if classes < 1:
            raise ValueError("pass num_classes, or a shape would depend on data")
        return (self.within(indices, classes)[..., None] == torch.arange(classes, device=indices.device)).long()

    def instance_norm(self, tensor: Tensor, weight: Any, bias: Any, *statistics_and_settings: Any) -> Tensor:
        mean, variance, is_of_the_input, _, epsilon, _ = statistics_and_settings
        if mean is not None or variance is not None or not is_of_the_input:
            raise ValueError("set track_running_stats=False")
        return functional.group_norm(tensor, tensor.shape[1], weight, bias, epsilon)

    def binary_cross_entropy(
        self, chances: Tensor, target: Tensor, weight: Any = None, reduction: int = _MEAN
    ) -> Tensor:
        self.checks.append(((chances >= 0) & (chances <= 1)).all())
        logs = [side.clamp_min(1e-12).log() for side in (chances, 1 - chances)]
        losses = -(target * logs[0] + (1 - target) * logs[1])
        return _reduced(losses if weight is None else losses * weight, reduction, losses.numel())

    def cross_entropy_loss(
        self,
        scores: Tensor,
        target: Tensor,
        weight: Any = None,
        reduction: int = _MEAN,
        ignore_index: int = -100,
        smoothing: float = 0.0,
    ) -> Tensor:
        if target.is_floating_point():  # chances of the classes, which index nothing
            return torch.ops.aten.cross_entropy_loss(scores, target, weight, reduction, ignore_index, smoothing)
        logs = scores.log_softmax(_classes_at(scores))
        return self.nll_loss_nd(logs, target, weight, reduction, ignore_index, smoothing)

    def nll_loss_nd(
        self,
        logs: Tensor,
        target: Tensor,
        weight: Any = None,
        reduction: int = _MEAN,
        ignore_index: int = -100,
        smoothing: float = 0.0,
    ) -> Tensor:
        logs, counts = logs.movedim(_classes_at(logs), -1), target != ignore_index
        if logs.shape[:-1] != target.shape:
            raise ValueError(f"the output is for targets of shape {tuple(logs.shape[:-1])}, not {tuple(target.shape)}")
        labels = self.within(target * counts, logs.shape[-1])
        if weight is not None:
            if weight.shape != logs.shape[-1:]:
                raise ValueError(f"expected a weight for each of the {logs.shape[-1]} classes")
            logs = logs * weight
        losses = logs.gather(-1, labels[..., None])[..., 0]
        if smoothing:
            losses = (1 - smoothing) * losses + smoothing * logs.mean(-1)
        total = counts.sum() if weight is None else (weight[labels[None]] * counts).sum()
        return _reduced(torch.where(counts, -losses, 0.0), reduction, total)

    def scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,
        dropout: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        if enable_gqa:
            key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
        scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        self.hidden_numbers += 4 * scores.numel() + key.numel() + value.numel()
        is_blind = (scores == -math.inf).all(-1, keepdim=True)  # PyTorch gives such a row zeros
        shares = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
        return self.dropout(shares, dropout, True) @ value


def _classes_at(scores: Tensor) -> int:
    return 1 if scores.ndim > 1 else 0


def _reduced(losses: Tensor, reduction: int, total: Any) -> Tensor:
    if reduction == _NO_REDUCTION:
        return losses
    return losses.sum() / total if reduction == _MEAN else losses.sum()
