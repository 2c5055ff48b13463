"""Lets PyTorch tensors and DataFrames travel in params, results and `site.state`, and come back as they were."""

import copy
import json
import sys
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from legation_shared.data.samples import to_array
from legation_shared.encoding import MAX_NESTING, Buffer, decode, encode
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.frames import is_frame, put_together, take_apart

_TENSOR = "\0torch"
_FRAME = "\0frame"
_METADATA = "\0metadata"

Metadata = dict[str, Any] | None
"""The `_metadata` of a PyTorch state dict. Without it, `load_state_dict` takes each module for an old version."""


def metadata_of(weights: Any) -> Metadata:
    metadata = getattr(weights, "_metadata", None)
    try:
        return None if metadata is None else dict(json.loads(json.dumps(metadata)))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"The state dict's _metadata cannot travel: {error}. Keep plain values there.") from None


def with_metadata(weights: dict[Any, Any], metadata: Metadata) -> dict[Any, Any]:
    if metadata is None:
        return weights
    state_dict: Any = OrderedDict(weights)
    state_dict._metadata = OrderedDict(copy.deepcopy(metadata))  # PyTorch writes to it while loading
    return cast(dict[Any, Any], state_dict)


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


def unpack(data: Buffer, torch: bool = True, copy_arrays: bool = True) -> Any:
    """Decodes what `pack` made. Without `torch`, tensors and DataFrames come as arrays, and neither library loads."""

    def restore(node: Any) -> Any:
        if isinstance(node, dict):
            if _TENSOR in node:
                return to_tensor(node[_TENSOR].copy()) if torch else node[_TENSOR]
            if _FRAME in node and torch:
                return put_together(restore(node[_FRAME]))
            metadata = node.pop(_METADATA, None)
            return with_metadata({key: restore(item) for key, item in node.items()}, metadata)
        if isinstance(node, list | tuple):
            return type(node)(map(restore, node))
        return node.copy() if copy_arrays and isinstance(node, np.ndarray) else node

    return restore(decode(data))


def _mark(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InvalidArgument(f"A value is nested more than {MAX_NESTING} deep. Flatten it.")
    if is_frame(value):
        return {_FRAME: _mark(take_apart(value), depth + 1)}
    if isinstance(value, Mapping):
        marked = {key: _mark(item, depth + 1) for key, item in value.items()}
        metadata = metadata_of(value) if isinstance(value, OrderedDict) else None
        return marked if metadata is None else marked | {_METADATA: metadata}
    if isinstance(value, list | tuple):
        items = [_mark(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return {_TENSOR: to_array(value)} if is_tensor(value) else value
