"""Map ATen's many spellings onto the ops that backends know."""

import math
from collections.abc import Callable
from typing import Any

import torch

from qcore._ir.graph import Node


def drop_copies(node: Node) -> Any:
    """A functional graph needs no copies, and a view must not depend on its input's strides."""
    source = node.args.get("input")
    match node.target:
        case "aten.clone.default" | "aten.alias.default" | "aten.detach.default":
            return source
        case "aten._to_copy.default" if source.dtype == node.dtype:  # type: ignore[union-attr]
            return source
        case "aten.view.default" | "aten._unsafe_view.default":
            while isinstance(source, Node) and source.op == "reshape":
                source = source.args["input"]
            return node.as_call("reshape", source, node.args["size"])
        case "aten.slice.Tensor" if _takes_everything(**node.args):
            return source
        case "aten.slice_scatter.default" if _takes_everything(**node.args):
            return node.args["src"] if node.args["src"].dtype == node.dtype else None
        case "aten.cat.default" if len(node.args["tensors"]) == 1:
            return node.args["tensors"][0]
        case "aten.pad.default" | "aten.constant_pad_nd.default" if not any(node.args["pad"]):
            return source
    return None


def plain_factories(node: Node) -> Node | None:
    """`x.new_zeros(size)` does not depend on `x`, and neither do the masks that are made of it."""
    if node.function not in ("new_zeros", "new_ones", "new_full"):
        return None
    given = {name: value for name, value in node.args.items() if name != "input"}
    given |= {"dtype": node.dtype, "device": torch.device("cpu")}
    return node.as_call(node.target.replace("new_", ""), **given)


def respell(node: Node) -> Node | None:
    rule = _RULES.get(node.target)
    return rule(node, **node.args) if rule else None


def constants_as_tensors(node: Node) -> Node | None:
    """Adding, subtracting, multiplying or dividing by a constant is an add or a mul of a tensor."""
    name = {"add": "add", "sub": "add", "mul": "mul", "div": "mul"}.get(node.target.split(".")[1])
    source, other = node.args.get("input"), node.args.get("other")
    if (
        not name
        or not isinstance(other, int | float | torch.Tensor)
        or not isinstance(source, Node)
    ):
        return None
    if not source.dtype == node.dtype == torch.float32 or node.args.get("rounding_mode"):
        return None
    if not isinstance(alpha := node.args.get("alpha", 1), int | float):
        return None
    constant = torch.as_tensor(other, dtype=torch.float32)
    if ".div." in node.target:
        constant = 1 / constant
        if constant.isinf().any():  # A quotient can be finite where the reciprocal is not.
            return None
    elif ".sub." in node.target or alpha != 1:
        constant = constant * (-alpha if ".sub." in node.target else alpha)
    return node.as_call(name, source, constant)


def _takes_everything(start: Any, end: Any, step: Any, **_: Any) -> bool:
    return start in (0, None) and end in (2**63 - 1, None) and step == 1


def _clamp(node: Node, input: Any, **bounds: Any) -> Node | None:
    low = bounds.get("min", bounds.get("min_val"))
    high = bounds.get("max", bounds.get("max_val"))
    limits: Any = -math.inf if low is None else low, math.inf if high is None else high
    if node.dtype != torch.float32 or node.inputs != [input] or limits[0] > limits[1]:
        return None
    special = {(0, 6.0): "relu6", (0, math.inf): "relu"}.get(limits)
    return node.as_call(special, input) if special else node.as_call("hardtanh", input, *limits)


def _constant_pad(node: Node, input: Any, pad: Any, value: Any) -> Node:
    return node.as_call("pad", input, pad, "constant", value)


def _spatial_mean(node: Node, input: Any, dim: Any, keepdim: bool, dtype: Any) -> Node | None:
    if dtype or len(input.shape) != 4 or sorted(axis % 4 for axis in dim or ()) != [2, 3]:
        return None
    pooled = node.as_call("adaptive_avg_pool2d", input, [1, 1]).but(shape=(*node.shape[:2], 1, 1))
    if keepdim:
        return pooled
    return node.as_call(
        "squeeze", node.as_call("squeeze", pooled, 3).but(shape=pooled.shape[:3]), 2
    )


def _norm_of_images(
    node: Node, input: Node, ord: Any, dim: Any, keepdim: bool, dtype: Any
) -> Node | None:
    is_per_channel = len(input.shape) == 4 and len(dim or ()) == 2
    if not is_per_channel or ord != 2 or not input.dtype == node.dtype == torch.float32:
        return None
    squares = node.as_call("mul", input, input).but(shape=input.shape)
    total = node.as_call("aten.sum.dim_IntList", squares, dim, keepdim)
    return node.as_call("aten.sqrt.default", total)


def _addcmul(node: Node, input: Any, tensor1: Any, tensor2: Any, value: Any) -> Node | None:
    if value != 1 or {each.dtype for each in (input, tensor1, tensor2)} != {torch.float32}:
        return None
    shape = tuple(torch.broadcast_shapes(tensor1.shape, tensor2.shape))
    return node.as_call("add", node.as_call("mul", tensor1, tensor2).but(shape=shape), input)


def _pool1d(node: Node, input: Any, **options: Any) -> Node | None:
    """As a 2-D pool of one row."""
    if len(node.shape) != 3:
        return None
    rows = node.as_call("unsqueeze", input, 2).but(shape=(*input.shape[:2], 1, input.shape[2]))
    options = {
        name: [int(name != "padding"), *value] if isinstance(value, list) and value else value
        for name, value in options.items()
    }
    pooled = node.as_call(node.target.split(".")[1].replace("1d", "2d"), rows, **options)
    return node.as_call("squeeze", pooled.but(shape=(*node.shape[:2], 1, node.shape[2])), 2)


def _pick_result(node: Node, **args: Any) -> Node | None:
    """One result of an operator that has several."""
    source, index = args.values()
    if not isinstance(source, Node):
        return None
    given = source.args
    match source.target:
        case "aten._native_batch_norm_legit_no_training.default" if index == 0:
            modes = {"training": False, "cudnn_enabled": False}
            return node.as_call("batch_norm", **given, **modes).but(
                name=source.name, float_reason=source.float_reason
            )
        case "aten.split.Tensor" if isinstance(size := given["split_size"], int):
            return node.as_call(
                "slice", given["input"], given["dim"], index * size, (index + 1) * size
            )
        case "aten.split_with_sizes.default" if source.inputs == [given["input"]]:
            start, size = sum(given["split_sizes"][:index]), given["split_sizes"][index]
            return node.as_call("slice", given["input"], given["dim"], start, start + size)
        case "aten.unbind.int":
            return node.as_call("aten.select.int", given["input"], given["dim"], index)
    return None


def _channel_shuffle(node: Node, input: Any, shape: Any) -> Node | None:
    """Reshape to (N, groups, C / groups, H, W), swap the two channel axes, and reshape back."""
    if not isinstance(input, Node) or input.op != "transpose" or len(input.shape) != 5:
        return None
    grouped = input.args["input"]
    if {input.args["dim0"], input.args["dim1"]} != {1, 2} or grouped.op != "reshape":
        return None
    source, (batch, groups, _, *image) = grouped.args["input"], grouped.args["shape"]
    same_image = [batch, *image] == [shape[0], *shape[2:]] and source.shape == node.shape
    if not same_image or not isinstance(groups, int) or grouped.shape[3:] != node.shape[2:]:
        return None
    return node.as_call("channel_shuffle", source, grouped.shape[1])


def _open_mask(node: Node, attn_mask: Any, **args: Any) -> Node | None:
    """A constant mask that lets everything through is as good as none."""
    mask = attn_mask
    while isinstance(mask, Node) and mask.target == "aten.expand.default":
        mask = mask.args["input"]
    if isinstance(mask, torch.Tensor) and mask.dtype == torch.bool and mask.all():
        return node.but(args=node.args | {"attn_mask": None})
    return None


def _concat(node: Node, tensors: Any, dim: int) -> Node:
    return node.as_call("cat", tensors, dim % len(node.shape))


def _reinterpret(node: Node, input: Node, dtype: torch.dtype) -> Node:
    """It needs a dense last axis, which neither dropped copies nor engines promise."""
    dense = input.as_call("aten.clone.default", input, memory_format=torch.contiguous_format)
    return node.as_call(node.target, dense.but(name=node.name), dtype)


_RULES: dict[str, Callable[..., Node | None]] = {
    "aten.hardtanh.default": _clamp,
    "aten.clamp.default": _clamp,
    "aten.clamp_min.default": _clamp,
    "aten.constant_pad_nd.default": _constant_pad,
    "aten.mean.dim": _spatial_mean,
    "aten.linalg_vector_norm.default": _norm_of_images,
    "aten.addcmul.default": _addcmul,
    "aten.max_pool1d.default": _pool1d,
    "aten.avg_pool1d.default": _pool1d,
    "aten.adaptive_avg_pool1d.default": _pool1d,
    "aten.reshape.default": _channel_shuffle,
    "aten.cat.default": _concat,
    "aten.concat.default": _concat,
    "aten.view.dtype": _reinterpret,
    "aten.scaled_dot_product_attention.default": _open_mask,
    "python.getitem": _pick_result,
}
