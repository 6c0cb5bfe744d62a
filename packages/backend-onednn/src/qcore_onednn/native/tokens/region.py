"""Find the nodes that treat each token alike, and mix tokens only by attention."""

import math
from collections.abc import Collection, Sequence

import torch
from torch import fx

from qcore.plugins import ACTIVATIONS, Layer, Lookup, Operation
from qcore_onednn.native.kernels import is_about_sizes, views
from qcore_onednn.native.nodes import dtype_of, op_of, shape_of

_aten = torch.ops.aten
_ROW_WISE = ACTIVATIONS | {"add", "mul", "layer_norm", "rms_norm"}

Axes = tuple[int, int]
"""Which of a tensor's axes counts the samples, and which the tokens."""
_ROWS: Axes = (0, 1)
_HEADS: Axes = (0, 2)


def split(nodes: Sequence[fx.Node]) -> tuple[list[fx.Node], ...] | None:
    """Of a run of native nodes: those before such a region, those in it and those after it."""
    axes = find_axes(nodes)
    inside = axes.keys() | {node for node in nodes if is_first_token(node) and _reads(node, axes)}
    after: set[fx.Node] = set()
    for node in nodes:
        if node not in inside and any(
            each in inside or each in after for each in node.all_input_nodes
        ):
            after.add(node)
    # Where the way leaves the region and comes back, it starts only after that detour.
    if early := {each for node in inside for each in node.all_input_nodes if each in after}:
        for node in reversed(nodes):
            if not early.isdisjoint(node.users):
                early.add(node)
        parts = split([node for node in nodes if node not in early])
        return parts and ([node for node in nodes if node in early or node in parts[0]], *parts[1:])
    results = [node for node in axes if not inside.issuperset(node.users)]
    has_attention = any(op_of(node) == "attention" for node in inside)
    if not has_attention or not all(_is_rows(node, axes) for node in results):
        return None
    before = set(nodes) - inside - after
    return tuple([node for node in nodes if node in each] for each in (before, inside, after))


def find_axes(nodes: Sequence[fx.Node]) -> dict[fx.Node, Axes]:
    axes: dict[fx.Node, Axes] = {}
    for node in nodes:
        if not is_about_sizes(node) and (found := _axes_of(node, axes)):
            axes[node] = found
    return axes


def is_first_token(node: fx.Node) -> bool:
    return node.target is _aten.select.int and node.args[1:] == (1, 0) and len(shape_of(node)) == 2


def is_token_sum(node: fx.Node) -> bool:
    is_sum = node.target is _aten.sum.dim_IntList and not node.kwargs.get("dtype")
    return is_sum and node.args[1:] in (([1], False), ([-2], False)) and len(shape_of(node)) == 2


def pooling_after(inside: Sequence[fx.Node], known: Collection[fx.Node]) -> list[fx.Node]:
    """Sums over the region's tokens, and their division by what is `known` before it."""
    sums = [user for node in inside for user in node.users if is_token_sum(user)]
    quotients = [
        user
        for node in sums
        for user in node.users
        if len(node.users) == 1
        and user.target is _aten.div.Tensor
        and isinstance(user.args[1], fx.Node)
        and user.args[1] in known
        and dtype_of(user.args[1]) == torch.float32
        and shape_of(user) == shape_of(node)
    ]
    return sums + quotients


def _axes_of(node: fx.Node, axes: dict[fx.Node, Axes]) -> Axes | None:
    module = node.meta.get("reference")
    tensors = [each for each in node.args if isinstance(each, fx.Node)]
    if module is None:
        return _through_view(node, axes[tensors[0]]) if tensors[0] in axes else None
    if isinstance(module, Lookup):
        return _ROWS if len(shape_of(node)) == 3 and tensors[0].op != "get_attr" else None
    if not _is_float(module):
        return None
    if module.op == "attention":
        is_of_heads = all(axes.get(each) == _HEADS and len(shape_of(each)) == 4 for each in tensors)
        has_own_mask = "attn_mask" not in module.options and node.kwargs.keys() == {"attn_mask"}
        has_no_mask = module.options.get("attn_mask", ...) is None and not node.kwargs
        is_plain = has_no_mask or (has_own_mask and node.kwargs["attn_mask"] not in axes)
        return _HEADS if is_of_heads and is_plain else None
    is_row_wise = module.op == "linear" or module.op in _ROW_WISE
    rows = [each for each in tensors if not _is_constant_row(each)]
    fits = all(len(shape_of(each)) == 3 and axes.get(each, _ROWS) == _ROWS for each in rows)
    return _ROWS if is_row_wise and rows and fits and not node.kwargs else None


def _through_view(node: fx.Node, axes: Axes) -> Axes | None:
    source, *options = node.args
    assert isinstance(source, fx.Node)
    if node.target == "contiguous":
        return axes
    if node.target is _aten.reshape.default:
        # Only the axes after the samples and the tokens may change, and by constant sizes.
        kept, sizes = max(axes) + 1, options[0]
        assert isinstance(sizes, Sequence)
        variable = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
        keeps_axes = shape_of(node)[:kept] == shape_of(source)[:kept] and set(variable) <= set(axes)
        return axes if keeps_axes else None
    if node.target not in views.VIEWS - {_aten.expand.default} or len(node.all_input_nodes) > 1:
        return None
    if node.target is _aten.squeeze.dim or node.target is _aten.squeeze.dims:
        return None
    # On a stand-in, the view itself shows where the two axes go. They alone have strides.
    strides = [axes.index(axis) + 1 if axis in axes else 0 for axis in range(len(shape_of(source)))]
    sizes = [2 if step else size for size, step in zip(shape_of(source), strides, strict=True)]
    try:
        moved = node.target(torch.empty_strided(sizes, strides, device="meta"), *options)
        long = [step * (size > 1) for size, step in zip(moved.shape, moved.stride(), strict=True)]
        return long.index(1), long.index(2)
    except (IndexError, ValueError):
        return None


def _reads(node: fx.Node, axes: dict[fx.Node, Axes]) -> bool:
    return _is_rows(node.all_input_nodes[0], axes)


def _is_rows(node: fx.Node, axes: dict[fx.Node, Axes]) -> bool:
    return axes.get(node) == _ROWS and len(shape_of(node)) == 3


def _is_float(module: object) -> bool:
    if not isinstance(module, Layer | Operation):
        return False
    inputs = [module.input] if isinstance(module, Layer) else module.inputs
    return not any((*inputs, *module.epilogue.operands, module.epilogue.output))


def _is_constant_row(node: fx.Node) -> bool:
    if node.op != "get_attr":
        return False
    shape = getattr(node.graph.owning_module, str(node.target)).shape
    return len(shape) <= 3 and math.prod(shape[:-1]) == 1
