"""A function of one record, as data: a list of allow-listed operators. Nothing here needs PyTorch.

A node is an operator with its arguments. Those are plain values, lists of them, `{"node": i}` for the result of an
earlier node, and `{"dtype": name}`. The last node is the result. No operator changes its arguments, reads memory that
it has not written, or has a result whose shape depends on data.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from legation_shared.errors import InvalidArgument

MAX_NODES = 10_000
DTYPES = ("float32", "int64", "bool")
SOURCES = ("input", "weight", "constant")

# PyTorch's own, by their names and overloads in ATen. They raise on no value.
PLAIN = frozenset(
    """
    abs adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d add.Scalar add.Tensor addmm all all.dim amax amin
    any any.dim argmax argmin avg_pool1d avg_pool2d avg_pool3d baddbmm binary_cross_entropy_with_logits
    bitwise_and.Tensor bitwise_not bitwise_or.Tensor bmm broadcast_tensors cat celu chunk clamp clamp_max clamp_min
    constant_pad_nd conv1d conv1d.padding conv2d conv2d.padding conv3d conv3d.padding conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input copy cos cosine_similarity cumsum detach div.Scalar div.Tensor
    einsum elu eq.Scalar eq.Tensor erf exp expand expand_as expm1 flatten.using_ints flip full_like ge.Scalar
    ge.Tensor gelu glu group_norm gt.Scalar gt.Tensor hardsigmoid hardswish hardtanh huber_loss isnan kl_div l1_loss
    layer_norm le.Scalar le.Tensor leaky_relu linalg_vector_norm linear log log1p log_sigmoid log_softmax.int
    logical_and logical_not logical_or logsumexp lt.Scalar lt.Tensor masked_fill.Scalar matmul max max.dim max_pool1d
    max_pool3d maximum mean mean.dim min min.dim minimum mish mm mse_loss mul.Scalar mul.Tensor nan_to_num ne.Scalar
    ne.Tensor neg ones_like pad permute pow.Scalar pow.Tensor_Scalar prelu reciprocal relu relu6 repeat reshape
    rms_norm roll round rsqrt rsub.Scalar select.int select_scatter selu sigmoid sign silu sin slice.Tensor
    slice_scatter smooth_l1_loss softmax.int softplus split.Tensor split_with_sizes sqrt square squeeze squeeze.dim
    squeeze.dims stack std.correction sub.Scalar sub.Tensor sum sum.dim_IntList t tanh transpose.int tril triu
    unbind.int unflatten.int unsqueeze upsample_bilinear2d.vec upsample_linear1d.vec upsample_nearest1d.vec
    upsample_nearest2d.vec upsample_nearest3d.vec upsample_trilinear3d.vec var.correction where.Scalar
    where.ScalarOther where.ScalarSelf where.self zeros_like
    """.split()  # noqa: SIM905
)
FACTORIES = frozenset(["arange", "arange.start", "arange.start_step", "full", "ones", "scalar_tensor", "zeros"])
# Legation's own, where PyTorch's would raise on a bad value, would not run record by record, or is slow.
GUARDED = frozenset(
    """
    binary_cross_entropy cast cross_entropy_loss dropout embedding feature_dropout gather getitem index.Tensor
    index_select instance_norm max_pool2d nll_loss_nd one_hot scaled_dot_product_attention
    """.split()  # noqa: SIM905
)
OPERATORS = PLAIN | FACTORIES | GUARDED

_KEYWORDS = frozenset(
    ["alpha", "approximate", "beta", "correction", "dtype", "enable_gqa", "keepdim", "log_target", "scale"]
)
_MAX_ARGUMENTS = 12
_MAX_ITEMS = 256
_MAX_CHARACTERS = 1000


class Node(NamedTuple):
    operator: str
    arguments: list[Any]
    keywords: dict[str, Any]

    def inputs(self) -> Iterator[int]:
        """The nodes whose results it takes, once for each use."""
        for argument in (*self.arguments, *self.keywords.values()):
            for item in argument if isinstance(argument, list) else [argument]:
                if isinstance(item, dict) and "node" in item:
                    yield item["node"]


Graph = list[Node]


def parse_graph(given: Any) -> Graph:
    """Takes what came from JSON, and refuses all that is not as described above."""
    if not isinstance(given, list) or not 0 < len(given) <= MAX_NODES:
        raise InvalidArgument(f"A graph must be a list of 1 to {MAX_NODES:,} operators. Use a smaller model.")
    return [_parse_node(entry, at) for at, entry in enumerate(given)]


def _parse_node(entry: Any, at: int) -> Node:
    if not isinstance(entry, list) or list(map(type, entry)) != [str, list, dict]:
        raise InvalidArgument(f"Node {at} of the graph is not an operator with its arguments and keywords.")
    node = Node(*entry)
    if node.operator in SOURCES:
        is_input = node.operator == "input" and node.arguments in ([0], [1])
        is_named = node.operator != "input" and list(map(type, node.arguments)) == [str]
        if node.keywords or not (is_input or is_named):
            raise InvalidArgument(f"Node {at} of the graph names no input, weight or constant.")
    elif node.operator not in OPERATORS:
        raise InvalidArgument(f"Private training has no operator {node.operator!r:.100}.")
    if unknown := node.keywords.keys() - _KEYWORDS:
        raise InvalidArgument(f"Private training does not take {min(unknown)!r:.100} in {node.operator}.")
    if len(node.arguments) > _MAX_ARGUMENTS:
        raise InvalidArgument(f"Node {at} of the graph has over {_MAX_ARGUMENTS} arguments.")
    for argument in (*node.arguments, *node.keywords.values()):
        items = argument if isinstance(argument, list) else [argument]
        if len(items) > _MAX_ITEMS or not all(_is_plain(item, at) for item in items):
            raise InvalidArgument(
                f"Node {at} of the graph, {node.operator}, has an argument that is malformed or too long."
            )
    return node


def _is_plain(item: Any, at: int) -> bool:
    if isinstance(item, dict):
        if list(item) == ["node"]:
            return type(item["node"]) is int and 0 <= item["node"] < at
        return list(item) == ["dtype"] and item["dtype"] in DTYPES
    if isinstance(item, str):
        return len(item) <= _MAX_CHARACTERS and item.isprintable()
    if isinstance(item, int):
        return -(2**63) <= item < 2**63
    return item is None or isinstance(item, float)
