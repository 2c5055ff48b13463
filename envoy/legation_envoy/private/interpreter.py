"""Runs a graph on one record. Under `vmap`, no record can then reach another's result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from legation_envoy.private.operators import Guarded
from legation_shared.errors import InvalidArgument
from legation_shared.experiments.graphs import FACTORIES, GUARDED, SOURCES, Graph, Node

MAX_NUMBERS = 1 << 28  # that one record's pass may hold

Visit = Callable[[int, list[Any], Any], Any]
"""Gets a node's number, its arguments and its result, and returns the result to go on with."""


class Interpreter:
    def __init__(self, graph: Graph, constants: Mapping[str, Tensor]) -> None:
        self.graph, self._constants = graph, constants
        self._functions = [None if node.operator in SOURCES else _function(node) for node in graph]

    def run(self, record: Sequence[Tensor], weights: Mapping[str, Tensor], visit: Visit, guarded: Guarded) -> Tensor:
        """Returns one number. The fields of the record have a batch dimension of 1."""
        sources: dict[str, Any] = {"input": record, "weight": weights, "constant": self._constants}
        results: list[Any] = []
        for at, (node, function) in enumerate(zip(self.graph, self._functions, strict=True)):
            if function is None:
                results.append(sources[node.operator][node.arguments[0]])
                continue
            arguments = [_value(argument, results) for argument in node.arguments]
            keywords = {name: _value(argument, results) for name, argument in node.keywords.items()}
            if node.operator in GUARDED:
                function = partial(function, guarded)
            elif node.operator in FACTORIES:
                keywords["device"] = record[0].device
            results.append(visit(at, arguments, function(*arguments, **keywords)))
        return results[-1].reshape(())

    def measure(self, record: Sequence[Tensor], weights: Mapping[str, Tensor]) -> tuple[dict[int, torch.Size], int]:
        """Without computing anything, gives each node's shape and the numbers held, or says what does not fit."""
        shapes = {}
        guarded = Guarded()
        reached = -1

        def visit(at: int, arguments: list[Any], result: Any) -> Any:
            nonlocal reached
            reached = at
            for tensor in result if isinstance(result, list | tuple) else [result]:
                shapes[at] = tensor.shape
                guarded.hidden_numbers += max(1, tensor.numel()) * _patch(self.graph[at], arguments)
            if guarded.hidden_numbers > MAX_NUMBERS:
                raise InvalidArgument(
                    f"One record's pass through the model holds over {MAX_NUMBERS:,} numbers. Use a smaller model."
                )
            return result

        shapeless = Interpreter(self.graph, _without_values(self._constants))
        try:
            shapeless.run([field.to("meta") for field in record], _without_values(weights), visit, guarded)
        except InvalidArgument:
            raise
        except Exception as error:
            later = [node.operator for node in self.graph[reached + 1 :] if node.operator not in SOURCES]
            where = f"at {later[0]}" if later else "as its result is not one number"
            raise InvalidArgument(f"The model or its loss fails {where}: {str(error)[:300]}") from None
        return shapes, guarded.hidden_numbers


def _function(node: Node) -> Callable[..., Any]:
    name, _, overload = node.operator.partition(".")
    if node.operator in GUARDED:
        function: Callable[..., Any] = getattr(Guarded, name)
    else:
        function = operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        _check_dtypes(node, operator._schema.arguments)
    return function


def _check_dtypes(node: Node, parameters: list[Any]) -> None:
    """Refuses anything else in place of a dtype. PyTorch would take any number, and read memory by it."""
    given = dict(zip((parameter.name for parameter in parameters), node.arguments, strict=False)) | node.keywords
    for parameter in parameters:
        value = given.get(parameter.name)
        is_a_dtype = isinstance(value, dict) and "dtype" in value
        if "ScalarType" in str(parameter.real_type) and value is not None and not is_a_dtype:
            raise InvalidArgument(f"The {parameter.name} of {node.operator} is not a dtype.")


def _value(argument: Any, results: list[Any]) -> Any:
    if isinstance(argument, list):
        return [_value(item, results) for item in argument]
    if isinstance(argument, dict):
        return results[argument["node"]] if "node" in argument else getattr(torch, argument["dtype"])
    return argument


def _patch(node: Node, arguments: list[Any]) -> int:
    """A convolution may unfold its input, once for each place in its kernel."""
    return int(arguments[1].shape[2:].numel()) if node.operator.startswith("conv") else 1


def _without_values(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("meta") for name, tensor in tensors.items()}
