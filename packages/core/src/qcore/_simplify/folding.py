"""Fold a batch norm, or a constant factor or shift per channel, into the layer before it."""

from typing import Any

import torch

from qcore._ir.graph import Graph, Node
from qcore._ir.interpreter import has_constant_weight
from qcore._ir.layers import channel_axis


def fold_into_layers(graph: Graph) -> None:
    reader_counts = {node: len(readers) for node, readers in graph.readers().items()}

    def fold(node: Node) -> Node | None:
        if len(node.inputs) != 1 or node.dtype != torch.float32:
            return None
        (layer,) = node.inputs
        if not has_constant_weight(layer) or reader_counts[layer] != 1:
            return None
        if node.float_reason and not layer.float_reason:
            return None
        affine = _as_affine(node, layer)
        if affine is None:
            return None
        ones = torch.ones(layer.shape[channel_axis(layer)], dtype=torch.float32)
        factor, shift = (ones * torch.as_tensor(each).float() for each in affine)
        bias = layer.args["bias"]
        folded = layer.but(
            args=layer.args | {"bias": shift if bias is None else bias * factor + shift},
            gain=factor if layer.gain is None else layer.gain * factor,
            normalized_to=_moments(node.args) if node.op == "batch_norm" else None,
        )
        reader_counts[folded] = reader_counts[node]
        return folded

    graph.rewrite(fold)


def batch_norm_as_affine(options: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The factor and the shift per channel of a batch norm in eval mode."""
    factor = (options["running_var"].float() + options["eps"]).rsqrt()
    if options["weight"] is not None:
        factor = factor * options["weight"]
    shift = -options["running_mean"] * factor
    return factor, shift if options["bias"] is None else shift + options["bias"]


def _moments(options: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    factor, shift = batch_norm_as_affine(options)
    return options["running_mean"] * factor + shift, options["running_var"].sqrt() * factor.abs()


def _as_affine(node: Node, layer: Node) -> tuple[Any, Any] | None:
    if node.op == "batch_norm":
        fits = node.args["input"] is layer and channel_axis(layer) == 1
        return batch_norm_as_affine(node.args) if fits else None
    if node.op not in ("add", "mul") or node.args.get("alpha", 1) != 1:
        return None
    constant = torch.as_tensor(node.args["other" if node.args["input"] is layer else "input"])
    sizes = [1] * (len(layer.shape) - constant.dim()) + list(constant.shape)
    per_channel = constant.numel() == sizes[channel_axis(layer)]
    if not per_channel or node.shape != layer.shape or not constant.abs().max() < 1e15:
        return None
    values = constant.float().flatten()
    return (1.0, values) if node.op == "add" else (values, 0.0)
