"""Recognize ops that models write out by hand: RMS norm, SiLU, GELU and attention."""

import math
from typing import Any

import torch

from qcore._ir.graph import Graph, Node


def recognize(node: Node) -> Node | None:
    if node.dtype != torch.float32:
        return None
    if node.op != "mul":
        return _attention(node) if _is(node, "matmul") else None
    left, right = node.args["input"], node.args["other"]
    matches = (rule(node, *pair) for rule in _PRODUCTS for pair in ((left, right), (right, left)))
    return next(filter(None, matches), None)


def share_masks(graph: Graph) -> None:
    """Layer after layer adds up the same biases, and once is enough."""
    sums: dict[tuple[Node, ...], Node] = {}
    masks = {node.args["attn_mask"] for node in graph.nodes if node.op == "attention"}

    def first_like(node: Node) -> Node | None:
        is_sum = node.op == "add" and node.args["alpha"] == 1 and len(node.inputs) == 2
        return sums.setdefault(tuple(node.inputs), node) if is_sum and node in masks else None

    graph.rewrite(first_like)


def _rms_norm(node: Node, weight: Any, normalized: Any) -> Node | None:
    """weight * (x * rsqrt(mean(x ** 2, -1, keepdim=True) + eps))"""
    if not isinstance(weight, torch.Tensor) or not _is(normalized, "mul"):
        return None
    x, factor = normalized.args["input"], normalized.args["other"]
    mean, epsilon = _with_number(_through(factor, "rsqrt"), "add")
    if not _is(mean, "mean") or _with_number(mean.args["input"], "pow") != (x, 2):
        return None
    is_last_axis = mean.args.get("dim") in ([-1], [len(node.shape) - 1]) and mean.args["keepdim"]
    fits = weight.shape == x.shape[-1:] != (1,) and weight.dtype == x.dtype == node.dtype
    return (
        node.as_call("rms_norm", x, list(weight.shape), weight, epsilon)
        if is_last_axis and fits
        else None
    )


def _silu(node: Node, x: Any, gate: Any) -> Node | None:
    return node.as_call("silu", x) if _through(gate, "sigmoid") is x else None


def _tanh_gelu(node: Node, half: Any, gate: Any) -> Node | None:
    """0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))"""
    x = _beside(half, "mul", 0.5)
    inner = _beside(_through(_beside(gate, "add", 1), "tanh"), "mul", math.sqrt(2 / math.pi))
    if (
        x is None
        or not _is(inner, "add")
        or inner.args["input"] is not x
        or inner.args["alpha"] != 1
    ):
        return None
    is_cubed = _beside(_beside(inner.args["other"], "mul", 0.044715), "pow", 3) is x
    return node.as_call("gelu", x, approximate="tanh") if is_cubed else None


def _attention(node: Node) -> Node | None:
    """softmax(query @ key.mT * scale + masks, -1) @ value, where scale and masks are optional.

    A row that the mask blocks wholly becomes zeros, where softmax gave NaN.
    """
    weights, value = node.args.values()
    if not _is(weights, "softmax") or len(node.shape) != 4 or weights.args["dim"] % 4 != 3:
        return None
    scores, mask = weights.args["input"], None
    # Such as a position bias, and then a padding mask.
    while _is(scores, "add") and scores.args["alpha"] == 1:
        total, scores, bias = scores, scores.args["input"], scores.args["other"]
        if getattr(bias, "dtype", None) != torch.float32 or len(bias.shape) < 2:
            return None
        if mask is None:
            mask = bias
        elif isinstance(bias, Node):
            shape = tuple(torch.broadcast_shapes(bias.shape, mask.shape))
            mask = total.as_call("add", bias, mask).but(shape=shape)
        else:
            return None
    scale = 1.0
    for name, power in (("mul", 1), ("div", -1)):
        inner, number = _with_number(scores, name)
        if number:
            scores, scale = inner, scale * number**power
    if not _is(scores, "matmul") or scores.shape != weights.shape or scores.dtype != node.dtype:
        return None
    query, turned = scores.args.values()
    if not all(
        isinstance(each, Node) and each.shape[:-2] == node.shape[:2]
        for each in (query, turned, value)
    ):
        return None
    *outer, width, keys = turned.shape
    key = turned.as_call("transpose", turned, 2, 3).but(shape=(*outer, keys, width))
    return node.as_call("attention", query, key, value, mask, scale=scale)


_PRODUCTS = (_rms_norm, _silu, _tanh_gelu)


def _is(value: Any, name: str) -> bool:
    is_call = isinstance(value, Node) and value.target.startswith(f"aten.{name}.")
    return is_call and not value.float_reason


def _through(value: Any, name: str) -> Any:
    """The input of a call of `name`, or None if the value is something else."""
    return value.args["input"] if _is(value, name) else None


def _with_number(value: Any, name: str) -> tuple[Any, Any]:
    """The tensor and the number of a call such as `x + 1`, or two Nones."""
    if _is(value, name) and value.args.get("alpha", 1) == 1 and not value.args.get("rounding_mode"):
        tensor, number = list(value.args.values())[:2]
        if isinstance(tensor, Node) and isinstance(number, int | float):
            return tensor, number
    return None, None


def _beside(value: Any, name: str, expected: float) -> Any:
    """The tensor of a call such as `x + expected`, or None."""
    tensor, number = _with_number(value, name)
    return tensor if tensor and math.isclose(number, expected, rel_tol=1e-6) else None
