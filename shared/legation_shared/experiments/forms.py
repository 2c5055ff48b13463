"""Gives weights back in the form submitted: as PyTorch's or NumPy's, with ties and metadata."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from legation_protos.v1 import exchange_pb2 as pb
from legation_shared.encoding import Buffer, dtype_named
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.tensors import Metadata, is_tensor, metadata_of, to_tensor, with_metadata
from legation_shared.experiments.weights import Entry, Layout, Weights, as_arrays

Tie = tuple[int, str, str]  # a tensor's position and name, and the name of an earlier one that it is


@dataclass(frozen=True)
class Form:
    tensors: list[Entry]
    """Without those that are tied to another."""
    torch: bool
    metadata: Metadata
    ties: list[Tie]

    @staticmethod
    def of(weights: Any) -> "Form":
        """PyTorch tensors that are the same memory count as tied."""
        entries = Layout.of(weights).entries
        ties = []
        first_names: dict[Any, str] = {}
        for position, (name, value) in enumerate(weights.items()):
            if is_tensor(value) and value.numel():
                first = first_names.setdefault(_memory_of(value), name)
                if first != name:
                    ties.append((position, name, first))
        tied = {name for _, name, _ in ties}
        torch = any(map(is_tensor, weights.values()))
        return Form([entry for entry in entries if entry[0] not in tied], torch, metadata_of(weights), ties)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.tensors)

    @cached_property
    def controls(self) -> Layout:
        """The layout of SCAFFOLD's control variates: the learned tensors, with at least 32 bits."""
        entries = []
        for name, dtype, shape, learned in self.tensors:
            if learned and dtype_named(dtype).kind not in "biu":
                entries.append((name, dtype if dtype_named(dtype).itemsize >= 4 else "float32", shape, True))
        return Layout(entries)

    def flatten(self, weights: Any) -> list[Buffer]:
        """Checks weights against the form, and returns their bytes without copying."""
        arrays = as_arrays(weights)
        for _, name, first in self.ties:
            if name not in arrays:
                continue
            copy = arrays.pop(name)
            arrays.setdefault(first, copy)
            if not (_is_same_memory(copy, arrays[first]) or np.array_equal(copy, arrays[first])):
                raise InvalidArgument(
                    f'The tensor "{name}" was submitted tied to "{first}", but differs from it. Tie them in the '
                    "model too, or submit a clone."
                )
        return list(self.layout.flatten(arrays))

    def weights(self, data: Buffer) -> Weights:
        """The tensors are views of `data`."""
        weights = self.layout.unflatten(data)
        if self.torch:
            weights = {name: to_tensor(array) for name, array in weights.items()}
        return with_metadata(self._with_ties(weights), self.metadata)

    def _with_ties(self, weights: Weights) -> Weights:
        items = list(weights.items())
        for position, name, first in self.ties:
            items.insert(position, (name, weights[first]))
        return dict(items)

    def safetensors(self, data: Buffer) -> list[Buffer]:
        """The content of a file. Each tied tensor stands under all its names, so that it loads strictly."""
        if not self.ties:
            return [self.layout.safetensors_header(self.metadata), data]
        return safetensors_of(with_metadata(self._with_ties(self.layout.unflatten(data)), self.metadata))

    def to_message(self) -> pb.Form:
        return pb.Form(
            tensors=[pb.Form.Tensor(name=n, dtype=d, shape=s, learned=learned) for n, d, s, learned in self.tensors],
            torch=self.torch,
            metadata=json.dumps(self.metadata),
            ties=[pb.Form.Tie(position=position, name=name, same_as=first) for position, name, first in self.ties],
        )

    @staticmethod
    def from_message(message: pb.Form) -> "Form":
        tensors = [(t.name, t.dtype, tuple(t.shape), t.learned) for t in message.tensors]
        ties = [(tie.position, tie.name, tie.same_as) for tie in message.ties]
        try:
            metadata = json.loads(message.metadata or "null")
        except (ValueError, RecursionError):
            metadata = False
        if not isinstance(metadata, dict | None) or {first for *_, first in ties} - {name for name, *_ in tensors}:
            raise InvalidArgument("Received a malformed model: its metadata or its ties are wrong.")
        return Form(tensors, message.torch, metadata, ties)


def safetensors_of(weights: Any) -> list[Buffer]:
    layout = Layout.of(weights)
    return [layout.safetensors_header(metadata_of(weights)), *layout.flatten(weights)]


def _memory_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _is_same_memory(one: Any, other: Any) -> bool:
    return bool(one.__array_interface__ == other.__array_interface__)
