"""Lets PyTorch tensors travel in params, results and `site.state`, and come back as tensors."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from legation_shared.data.samples import to_array
from legation_shared.encoding import MAX_NESTING, Buffer, decode, encode
from legation_shared.errors import InvalidArgument

_TENSOR = "\0torch"


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_tensor(array: Any) -> Any:
    import torch

    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def pack(value: Any) -> list[Buffer]:
    return encode(_mark(value, 0))


def unpack(data: Buffer, torch: bool = True) -> Any:
    """The arrays are writable copies. Without `torch`, tensors come as arrays and PyTorch is not imported."""

    def restore(node: Any) -> Any:
        if isinstance(node, dict):
            if _TENSOR in node:
                return to_tensor(node[_TENSOR].copy()) if torch else node[_TENSOR]
            return {key: restore(item) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(map(restore, node))
        return node.copy() if isinstance(node, np.ndarray) else node

    return restore(decode(data))


def _mark(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InvalidArgument(f"A value is nested more than {MAX_NESTING} deep. Flatten it.")
    if isinstance(value, Mapping):
        return {key: _mark(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_mark(item, depth + 1) for item in value)
    return {_TENSOR: to_array(value)} if is_tensor(value) else value
