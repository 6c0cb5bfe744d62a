"""Recognize attention that a model writes out by hand."""

from typing import Any

import torch

from qcore._ir.graph import Graph, Node
from qcore._simplify.matching import is_call, through, with_number


def recognize(node: Node) -> Node | None:
    """softmax(query @ key.mT * scale + masks, -1) @ value, where scale and masks are optional.

    A row that the mask blocks wholly becomes zeros, where softmax gave NaN.
    """
    if not is_call(node, "matmul") or node.dtype != torch.float32 or len(node.shape) != 4:
        return None
    weights, value = node.args.values()
    if not is_call(weights, "softmax") or weights.args["dim"] % 4 != 3:
        return None
    scores, windows, mask = _window_mask(weights.args["input"])
    # Such as a position bias, and then a padding mask.
    while _adds_bias(scores):
        total, scores, bias = scores, scores.args["input"], scores.args["other"]
        if windows and len(bias.shape) == 4 and (isinstance(bias, Node) or len(bias) > 1):
            return None  # It may differ from sample to sample.
        mask = bias if mask is None else _sum(total, bias, mask)
    scores, gain = _without_gain(scores)
    scores, scale = _without_factors(scores)
    if not is_call(scores, "matmul") or scores.shape != weights.shape or scores.dtype != node.dtype:
        return None
    query, turned = scores.args.values()
    if not all(
        isinstance(each, Node) and each.shape[:-2] == node.shape[:2]
        for each in (query, turned, value)
    ):
        return None
    query, query_scale = _without_factors(query)
    if gain is not None:
        query = query.as_call("mul", query, gain)
    *outer, width, keys = turned.shape
    key = turned.as_call("transpose", turned, 2, 3).but(shape=(*outer, keys, width))
    operands = [query, key, value]
    if not windows:
        return node.as_call("attention", *operands, mask, scale=scale * query_scale)
    split = (_in_windows(each, windows) for each in operands)
    result = node.as_call("attention", *split, mask, scale=scale * query_scale)
    result.shape = *windows.shape[:3], *node.shape[2:]
    return node.as_call("reshape", result, [*(_size(query, i) for i in range(3)), _size(value, 3)])


def share_masks(graph: Graph) -> None:
    """Layer after layer adds up the same biases, and once is enough."""
    sums: dict[tuple[Node, ...], Node] = {}
    masks = {node.args["attn_mask"] for node in graph.nodes if node.op == "attention"}

    def first_like(node: Node) -> Node | None:
        is_sum = node.op == "add" and node.args["alpha"] == 1 and len(node.inputs) == 2
        return sums.setdefault(tuple(node.inputs), node) if is_sum and node in masks else None

    graph.rewrite(first_like)


def _window_mask(scores: Any) -> tuple[Any, Node | None, Any]:
    """Shifted windows are split off the batch axis to get a mask each, and then joined again.

    Returns the scores before that, the reshape that splits them, and the mask.
    """
    masked = through(scores, "reshape")
    if _adds_bias(masked) and is_call(windows := masked.args["input"], "reshape"):
        inner = windows.args["input"]
        splits_batch = masked.shape == windows.shape and windows.shape[2:] == scores.shape[1:]
        if splits_batch and inner.shape == scores.shape:
            return inner, windows, masked.args["other"]
    return scores, None, None


def _adds_bias(value: Any) -> bool:
    if not is_call(value, "add") or value.args["alpha"] != 1:
        return False
    bias = value.args["other"]
    return getattr(bias, "dtype", None) == torch.float32 and len(bias.shape) >= 2


def _sum(like: Node, first: Any, second: Any) -> Node:
    shape = tuple(torch.broadcast_shapes(first.shape, second.shape))
    return like.as_call("add", first, second).but(shape=shape)


def _without_gain(scores: Any) -> tuple[Any, torch.Tensor | None]:
    """A constant factor for each head, which can as well scale its queries."""
    gain = scores.args["other"] if is_call(scores, "mul") else None
    if not isinstance(gain, torch.Tensor) or gain.dtype != torch.float32:
        return scores, None
    is_per_head = set(gain.shape[-2:]) <= {1} and scores.args["input"].shape == scores.shape
    return (scores.args["input"], gain) if is_per_head else (scores, None)


def _without_factors(value: Any) -> tuple[Any, float]:
    scale = 1.0
    for name, power in (("mul", 1), ("div", -1)):
        inner, number = with_number(value, name)
        if number and inner.dtype == torch.float32:
            value, scale = inner, scale * number**power
    return value, scale


def _in_windows(operand: Node, windows: Node) -> Node:
    sizes = [*windows.args["shape"][:3], _size(operand, 2), _size(operand, 3)]
    split = windows.as_call("reshape", operand, sizes)
    return split.but(shape=(*windows.shape[:3], *operand.shape[2:]))


def _size(value: Node, axis: int) -> Node:
    return Node("aten.sym_size.int", {"input": value, "dim": axis})
