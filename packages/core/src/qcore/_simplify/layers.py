"""Give every layer with a constant weight one form: batched, float32, padded by numbers."""

from typing import Any

import torch

from qcore._ir.graph import Node
from qcore._ir.ops import Kind


def product_as_linear(node: Node) -> Node | None:
    match node.target, list(node.args.values()):
        case "aten.matmul.default" | "aten.mm.default", [rows, weight]:
            bias = None
        case "aten.addmm.default", [torch.Tensor() as bias, rows, weight, 1, 1]:
            if bias.shape != node.shape[1:]:
                return None
        case _:
            return None
    if not isinstance(weight, torch.Tensor) or weight.dim() != 2 or not weight.is_floating_point():
        return None
    return node.as_call("linear", rows, weight.t(), bias)


def explicit_padding(node: Node) -> Node | None:
    """Replace `padding="same"` and `"valid"`. An even kernel needs one more at the far end."""
    if not (node.target.startswith("aten.conv") and node.target.endswith(".padding")):
        return None
    source, weight = node.args["input"], node.args["weight"]
    if not isinstance(weight, torch.Tensor):
        return None
    kernel, dilation = weight.shape[2:], node.args["dilation"]
    totals = [
        (size - 1) * step * (node.args["padding"] == "same")
        for size, step in zip(kernel, dilation * (len(kernel) // len(dilation)), strict=True)
    ]
    if any(total % 2 for total in totals):
        extra = [amount for total in reversed(totals) for amount in (0, total % 2)]
        outer, image = source.shape[: -len(kernel)], source.shape[-len(kernel) :]
        shape = (*outer, *(size + total % 2 for size, total in zip(image, totals, strict=True)))
        source = node.as_call("pad", source, extra).but(shape=shape, name=f"{node.name}.pad")
    changes = {"input": source, "padding": [total // 2 for total in totals]}
    return node.as_call(f"conv{len(kernel)}d", **(node.args | changes))


def in_float32(node: Node) -> Node | None:
    if not _is_layer(node) or node.dtype not in (torch.float16, torch.bfloat16, torch.float64):
        return None
    if node.float_reason or node.args["weight"].dim() < 2:
        return None
    source, bias = node.args["input"], node.args["bias"]
    widened = _cast(source, source, torch.float32)
    args = node.args | {"input": widened, "bias": None if bias is None else bias.float()}
    return _cast(node, node.but(args=args, dtype=torch.float32), node.dtype)


def with_batch_axis(node: Node) -> Node | None:
    if (
        not _is_layer(node)
        or node.op == "linear"
        or len(node.shape) == len(node.args["weight"].shape)
    ):
        return None
    source = node.args["input"]
    batch = source.as_call("unsqueeze", source, 0).but(shape=(1, *source.shape))
    layer = node.but(args=node.args | {"input": batch}, shape=(1, *node.shape))
    return node.as_call("squeeze", layer, 0)


def _is_layer(node: Node) -> bool:
    return node.kind is Kind.LAYER and node.inputs == [node.args["input"]]


def _cast(like: Node, source: Node, dtype: Any) -> Node:
    return like.as_call("aten._to_copy.default", source, dtype=dtype).but(dtype=dtype)
