"""Turns a PyTorch model and a function of its output into a graph of allow-listed operators, for one record."""

import io
import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn

from legation_shared.errors import InvalidArgument
from legation_shared.experiments.graphs import DTYPES, OPERATORS, Graph, Node

_MOST_CHANNELS = 4
_INSTEAD_OF_RECURRENCE = "nn.TransformerEncoderLayer or nn.Conv1d"
_REPLACEMENTS = {
    nn.modules.batchnorm._BatchNorm: "nn.GroupNorm, since BatchNorm mixes the records of a batch",
    nn.RNNBase: _INSTEAD_OF_RECURRENCE,
    nn.RNNCellBase: _INSTEAD_OF_RECURRENCE,
    nn.EmbeddingBag: "nn.Embedding, and a mean over its output",
    nn.Bilinear: "torch.einsum over an nn.Parameter",
    nn.RReLU: "nn.LeakyReLU",
    nn.modules.pooling._AdaptiveMaxPoolNd: "a MaxPool, or amax over the last dimensions",
}
_ALIASES = {
    "view": "reshape",
    "_unsafe_view": "reshape",
    "nll_loss": "nll_loss_nd",
    "native_dropout": "dropout",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
}
_NEW = ("new_full", "new_ones", "new_zeros")
_MEAN = 1  # as ATen numbers the reductions
_UNCHANGED = ("clone", "alias", "lift_fresh_copy")
_PLACEMENT = ("device", "layout", "memory_format", "non_blocking", "pin_memory")


class _Scored(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, sample: Tensor, target: Tensor) -> Any:
        return self.function(self.model(sample), target)


def check_modules(model: nn.Module) -> None:
    for name, module in model.named_modules():
        found = [text for kind, text in _REPLACEMENTS.items() if isinstance(module, kind)]
        if not found and getattr(module, "track_running_stats", False):
            found = ["track_running_stats=False, or nn.GroupNorm"]
        if isinstance(module, nn.Embedding) and (module.max_norm or module.sparse or module.scale_grad_by_freq):
            found = ["one without max_norm, sparse and scale_grad_by_freq"]
        if found:
            raise InvalidArgument(
                f'Private training cannot use the {type(module).__name__} at "{name}". Replace it with {found[0]}.'
            )


@contextmanager
def _in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def _quietly() -> Iterator[None]:
    """A trace that fails would print whole graphs."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


class Tracer:
    def __init__(self, model: nn.Module, blank: Sequence[Tensor], first_names: dict[str, str]) -> None:
        """`first_names` gives, for each tensor of the state dict, the name that it travels under."""
        self._model, self._blank, self._first_names = model, tuple(blank), first_names
        self.constants: dict[str, Tensor] = {}

    def _likely_cause(self) -> str:
        sample = self._blank[0]
        if sample.ndim == 4 and sample.shape[-1] <= _MOST_CHANNELS < sample.shape[1]:
            return "These images have their channels last, so a convolution needs x.permute(0, 3, 1, 2) first."
        return "A bare squeeze() also drops a batch of one."

    def trace(self, function: Callable[..., Any], training: bool) -> Graph:
        scored = _Scored(self._model, function)
        try:
            with _in_mode(self._model, training), _quietly(), torch.enable_grad():
                program = torch.export.export(scored, self._blank, strict=False).run_decompositions({})
        except Exception as error:
            records = " and ".join(f"{field.dtype} of shape {tuple(field.shape)}" for field in self._blank)
            if "DataDependent" in type(error).__name__:
                cause = "They must not branch on values; use torch.where. With a causal mask, also pass is_causal=True."
            else:
                cause = f"{type(error).__name__}: {str(error)[:400]}\n{self._likely_cause()}"
            raise InvalidArgument(
                f"The model and its {'loss' if training else 'score'} cannot be traced for a batch of one record, "
                f"{records}. {cause}"
            ) from error
        signature = program.graph_signature
        if changed := [*signature.buffers_to_mutate.values(), *getattr(signature, "parameters_to_mutate", {}).values()]:
            raise InvalidArgument(
                f'The model changes "{changed[0]}" as it runs, without noise. Use nn.GroupNorm, or no statistics.'
            )
        return self._graph(program)

    def _graph(self, program: Any) -> Graph:
        specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
        self._nodes: Graph = []
        self._places: dict[Any, int] = {}
        self._sources = {
            node: self._source(program, specs[node.name]) for node in program.graph.nodes if node.name in specs
        }
        for node in program.graph.nodes:
            if node.op == "call_function" and "_assert" not in str(node.target):
                self._add(node)
        outputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_outputs]
        if len(outputs) != 1 or outputs[0].meta["val"].numel() != 1:
            raise InvalidArgument("The loss, or the score, of a batch of one record must be one number. Take its mean.")
        self._nodes.append(Node("reshape", [self._plain(outputs[0]), []], {}))
        return self._nodes

    def _source(self, program: Any, spec: Any) -> Node:
        if spec.target is None:
            return Node("input", [program.graph_signature.user_inputs.index(spec.arg.name)], {})
        if spec.target.startswith("model.") and (name := spec.target.removeprefix("model.")) in self._first_names:
            return Node("weight", [self._first_names[name]], {})
        tensor = (program.state_dict | program.constants)[spec.target].detach()
        name = str(len(self.constants))
        self.constants[name] = tensor.to(_narrowed(tensor.dtype))
        return Node("constant", [name], {})

    def _add(self, node: Any) -> None:
        name = str(node.target).removeprefix("aten.").removesuffix(".default")
        name = "getitem" if node.target is operator.getitem else _ALIASES.get(name, name)
        arguments = [self._plain(argument) for argument in node.args]
        keywords = {key: self._plain(value) for key, value in node.kwargs.items() if key not in _PLACEMENT}
        is_of_dropout = name == "getitem" and self._nodes[arguments[0]["node"]].operator == "dropout"
        if name in _UNCHANGED or is_of_dropout or (name == "_to_copy" and "dtype" not in keywords):
            self._places[node] = arguments[0]["node"]
            return
        if name == "_to_copy":
            name, arguments, keywords = "cast", [arguments[0], keywords["dtype"]], {}
        if name == "type_as":
            name, arguments = "cast", [arguments[0], self._plain(node.meta["val"].dtype)]
        if name in _NEW:
            name, arguments = name.removeprefix("new_"), arguments[1:]
            keywords = {"dtype": self._plain(node.meta["val"].dtype)}
        if name in ("cross_entropy_loss", "nll_loss_nd"):
            _check_class_weights(*node.args[1:4])
        if name.endswith("d.padding"):
            name, arguments = _with_plain_padding(name, arguments, node.args[1].meta["val"].shape[2:])
        if name not in OPERATORS:
            modules = [kind for _, kind in node.meta.get("nn_module_stack", {}).values()]
            where = f", in {str(modules[-1]).rpartition('.')[2]}" if len(modules) > 1 else ""
            raise InvalidArgument(
                f"Private training has no operator {name}{where}. Replace it with linear layers, convolutions, "
                "embeddings, attention, norms within a record, pooling or arithmetic; or use fed.submit, with review."
            )
        self._places[node] = len(self._nodes)
        self._nodes.append(Node(name, arguments, keywords))

    def _plain(self, argument: Any) -> Any:
        if isinstance(argument, torch.fx.Node):
            if argument not in self._places:  # an input, weight or constant, at its first use
                self._places[argument] = len(self._nodes)
                self._nodes.append(self._sources.get(argument, Node("subgraph", [], {})))
            return {"node": self._places[argument]}
        if isinstance(argument, list | tuple):
            return [self._plain(item) for item in argument]
        if isinstance(argument, torch.dtype):
            return {"dtype": str(_narrowed(argument)).removeprefix("torch.")}
        return argument if isinstance(argument, int | float | str | None) else str(argument)


def _check_class_weights(target: Any, weights: Any = None, reduction: int = _MEAN) -> None:
    label = target.meta["val"]
    if weights is not None and reduction == _MEAN and label.numel() == 1 and not label.is_floating_point():
        raise InvalidArgument(
            'A mean over one record would divide its class weight out again. Give the loss reduction="sum".'
        )


def _narrowed(dtype: torch.dtype) -> torch.dtype:
    """The one of DTYPES that stands in for a dtype."""
    if dtype.is_complex or dtype in (torch.uint8, torch.int8, torch.int16):
        raise InvalidArgument(f"Private training has no {dtype}. Use {', '.join(DTYPES)}.")
    if dtype.is_floating_point:
        return torch.float32
    return dtype if dtype == torch.bool else torch.int64


def _with_plain_padding(name: str, arguments: list[Any], kernel: Sequence[int]) -> tuple[str, list[Any]]:
    """Writes "same" and "valid" as numbers where it can, which gives the convolution the quicker gradient."""
    defaults: list[Any] = [None, None, None, [1], "valid", [1], 1]
    sample, weight, bias, stride, padding, dilation, groups = arguments + defaults[len(arguments) :]
    totals = [0] * len(kernel)
    if padding == "same":
        totals = [step * (size - 1) for size, step in zip(kernel, dilation * len(kernel), strict=False)]
    if any(total % 2 for total in totals):
        return name, arguments
    each_side = [total // 2 for total in totals]
    return name.removesuffix(".padding"), [sample, weight, bias, stride, each_side, dilation, groups]
