"""Samples and noise, from a keystream that nobody else can make."""

import math

import numpy as np
import torch
from torch import Tensor

from legation_shared.experiments.secure.masks import Keystream
from legation_shared.order.indices import Indices

_GRID_BITS = 20
_PART = 1 << 17  # numbers, which stay in the cache


class Secret:
    def __init__(self, key: bytes | None = None) -> None:
        """Only tests give a key."""
        self._stream = Keystream(key)

    def seed(self) -> int:
        return int(self._stream.words(1)[0]) >> 2

    def _uniform(self, count: int) -> Tensor:
        """Strictly between -1 and 1, and symmetric."""
        whole = torch.from_numpy(self._stream.words(count).view(np.int64))
        return whole.bitwise_right_shift_(12).double().add_(0.5).mul_(2.0**-51)

    def sample(self, size: int, rate: float) -> Indices:
        """Takes each index by itself with the chance `rate`. It draws the gaps between them."""
        if rate >= 1:
            return np.arange(size)
        found, last = [], -1.0
        while last < size:
            chances = (self._uniform(int(size * rate) + 64).numpy() + 1) / 2
            places = last + np.cumsum(np.floor(np.log(chances) / math.log1p(-rate)) + 1)
            found.append(places[places < size])
            last = places[-1]
        return np.concatenate(found).astype(np.int64)

    def noised(self, total: Tensor, deviation: float, sensitivity: float) -> Tensor:
        """With Gaussian noise, in the dtype of `total`.

        The sum is made in float64 and rounded to a grid a million times finer than the noise and far coarser than a
        float64, so the gaps between floats tell nothing of `total`.
        """
        grid = max(deviation, sensitivity / 16) * 2.0**-_GRID_BITS
        noised = torch.empty_like(total)
        for part, result in zip(total.view(-1).split(_PART), noised.view(-1).split(_PART), strict=True):
            noise = self._uniform(len(part)).erfinv_().mul_(math.sqrt(2) * deviation / grid).to(total.device)
            result.copy_(noise.add_(part, alpha=1 / grid).round_().mul_(grid))
        return noised
