"""The Python half of each kernel: it packs constants once, and adds steps to each plan.

To give the programs a new op, add it to `_OPERATIONS`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from qcore.plugins import ACTIVATIONS, Layer, Lookup, Operation, Quantize, UnsupportedError
from qcore_onednn import _native
from qcore_onednn.native.kernels import (
    attention,
    channels,
    elementwise,
    group_norm,
    lookup,
    projections,
    quantize,
    resample,
    roll,
    sums,
    views,
)
from qcore_onednn.native.kernels.conv import Conv
from qcore_onednn.native.kernels.depthwise import Depthwise
from qcore_onednn.native.kernels.norm import Norm
from qcore_onednn.native.kernels.transposed import TransposedConv
from qcore_onednn.native.nodes import shape_of

_aten = torch.ops.aten

Kernel = Callable[..., Any]
"""Takes a plan and the node's arguments, with a Value for each tensor, and returns the result.

It raises UnsupportedError for shapes that it cannot serve.
"""

_OPERATIONS: dict[str, Callable[[Operation], Kernel]] = {
    **dict.fromkeys(ACTIVATIONS, elementwise.activation),
    **dict.fromkeys(("add", "mul"), elementwise.arithmetic),
    **dict.fromkeys(resample.OPS, resample.resample),
    "batch_norm": elementwise.batch_norm,
    "attention": attention.attention,
    "slice": channels.slice_of,
    "channel_shuffle": channels.shuffle,
}
# Beyond this many products, a sum could overflow 32 bits.
_LONGEST_SUM = 2**31 // (255 * 128)


def kernels_for(nodes: Sequence[fx.Node], isa: _native.Kernels) -> dict[fx.Node, Kernel]:
    """Of those nodes that have one."""
    kernels: dict[fx.Node, Kernel] = {}
    for node in nodes:
        if node in kernels:
            continue
        if len(group := projections.siblings(node)) > 1 and covers_layer(node.meta["reference"]):
            kernels |= projections.join(group, isa)
        elif kernel := _kernel_for(node, isa):
            kernels[node] = kernel
    return kernels


def _kernel_for(node: fx.Node, isa: _native.Kernels) -> Kernel | None:
    if is_about_sizes(node):
        return functools.partial(views.compute_size, node.target)
    if node.meta.get("example", (torch.float32,))[0] != torch.float32:
        return None
    try:
        match node.meta.get("reference"):
            case Layer() as layer if covers_layer(layer):
                return _layer_kernel(layer, isa, len(projections.operands_from(node)))
            case Lookup() as table:
                return lookup.look_up(table)
            case Operation(op="layer_norm" | "rms_norm") as operation:
                return Norm(operation, [user.meta.get("reference") for user in node.users])
            case Operation(op="cat") as operation:
                return channels.concatenate(operation, channels.final_size(node))
            case Operation(op="pad", options=options) if not resample.covers_pad(
                len(shape_of(node)), {**options, **node.kwargs}
            ):
                return None
            case Operation() as operation if operation.op in _OPERATIONS:
                return _OPERATIONS[operation.op](operation)
            case Quantize() as step:
                readers = (user.meta.get("reference") for user in node.users)
                axis = next((each.axis for each in readers if isinstance(each, Layer)), None)
                return functools.partial(quantize.on_grid, step.grid, axis)
    except UnsupportedError:
        return None
    return _aten_kernel(node) or views.kernel_for(node)


def _aten_kernel(node: fx.Node) -> Kernel | None:
    """For operators that core leaves as they are, in float."""
    shapes = [shape_of(each) for each in node.all_input_nodes]
    args: Any = node.args
    match node.target, args:
        case _aten.roll.default, (_, _, [_, *_]):
            return roll.roll
        case _aten.group_norm.default, _:
            return group_norm.group_norm
        case _aten.instance_norm.default, (_, _, _, None, None, True, *_):
            return group_norm.instance_norm
        case _aten.sub.Tensor, (fx.Node(), fx.Node()) if shapes == [shape_of(node)] * 2:
            return elementwise.subtract
        case _aten.mean.dim | _aten.sum.dim_IntList, (_, [*dims], _) if not node.kwargs["dtype"]:
            return sums.kernel_for(shapes[0], dims, averages=node.target is _aten.mean.dim)
    return None


def is_about_sizes(node: fx.Node) -> bool:
    """Such a node runs at planning time, or in Python, wherever its inputs are."""
    if node.target is _aten.sym_size.int:
        return True
    is_number = node.op == "call_function" and node.meta["example"][0] is None
    is_python = not isinstance(node.target, torch._ops.OpOverload)
    return is_number and is_python and all(map(is_about_sizes, node.all_input_nodes))


def covers_layer(layer: Layer) -> bool:
    geometry = layer.geometry
    is_grouped_transpose = geometry.transposed and geometry.groups > 1
    return (
        len(geometry.stride) <= 2
        and not is_grouped_transpose
        and layer.weight[0].numel() <= _LONGEST_SUM
    )


def _layer_kernel(layer: Layer, isa: _native.Kernels, head_sections: int) -> Kernel:
    if layer.geometry.transposed:
        return TransposedConv(layer, isa)
    if 1 < layer.geometry.groups == layer.in_channels:
        return Depthwise(layer, isa)
    return Conv(layer, isa, head_sections=head_sections)
