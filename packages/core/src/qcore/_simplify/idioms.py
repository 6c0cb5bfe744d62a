"""Recognize ops that models write out by hand: RMS norm, SiLU and GELU."""

import math
from typing import Any

import torch

from qcore._ir.graph import Node
from qcore._simplify.matching import beside, is_call, through, with_number


def recognize(node: Node) -> Node | None:
    if node.dtype != torch.float32 or node.op != "mul":
        return None
    left, right = node.args["input"], node.args["other"]
    matches = (rule(node, *pair) for rule in _PRODUCTS for pair in ((left, right), (right, left)))
    return next(filter(None, matches), None)


def _rms_norm(node: Node, weight: Any, normalized: Any) -> Node | None:
    """weight * (x * rsqrt(mean(x ** 2, -1, keepdim=True) + eps))"""
    if not isinstance(weight, torch.Tensor) or not is_call(normalized, "mul"):
        return None
    x, factor = normalized.args["input"], normalized.args["other"]
    mean, epsilon = with_number(through(factor, "rsqrt"), "add")
    if not is_call(mean, "mean") or with_number(mean.args["input"], "pow") != (x, 2):
        return None
    is_last_axis = mean.args.get("dim") in ([-1], [len(node.shape) - 1]) and mean.args["keepdim"]
    fits = weight.shape == x.shape[-1:] != (1,) and weight.dtype == x.dtype == node.dtype
    return (
        node.as_call("rms_norm", x, list(weight.shape), weight, epsilon)
        if is_last_axis and fits
        else None
    )


def _silu(node: Node, x: Any, gate: Any) -> Node | None:
    return node.as_call("silu", x) if through(gate, "sigmoid") is x else None


def _tanh_gelu(node: Node, half: Any, gate: Any) -> Node | None:
    """0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))"""
    x = beside(half, "mul", 0.5)
    inner = beside(through(beside(gate, "add", 1), "tanh"), "mul", math.sqrt(2 / math.pi))
    if (
        x is None
        or not is_call(inner, "add")
        or inner.args["input"] is not x
        or inner.args["alpha"] != 1
    ):
        return None
    is_cubed = beside(beside(inner.args["other"], "mul", 0.044715), "pow", 3) is x
    return node.as_call("gelu", x, approximate="tanh") if is_cubed else None


_PRODUCTS = (_rms_norm, _silu, _tanh_gelu)
