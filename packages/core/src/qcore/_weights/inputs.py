"""Choose how each layer's input is rounded: with which multiplier, and on fixed scales or not."""

import math
from collections.abc import Sequence

import torch

from qcore._ir.graph import Graph, Node
from qcore._ir.layers import Geometry
from qcore._weights.smoothing import NoiseModel

_LEAST_FIXED_SNR_DB = 30.0


def always_dynamic(graph: Graph) -> set[Node]:
    """Layers whose rows differ too much for one fixed scale, whatever calibration showed.

    These are linears over tokens, and a convolutional network's inner layers over pooled
    features, which calibration sees only once per sample.
    """
    ops = {node.op for node in graph.nodes}
    is_transformer = not ops.isdisjoint(("layer_norm", "rms_norm", "attention"))
    found: set[Node] = set()
    pooled: set[Node] = set()
    for node in graph.nodes:
        is_global_pool = node.op == "adaptive_avg_pool2d" and math.prod(node.shape[2:]) == 1
        tensors = [source for source in node.inputs if source.dtype]
        if is_global_pool or (tensors and pooled.issuperset(tensors)):
            pooled.add(node)
        is_inner = node in pooled and not any(node is output for output in graph.outputs)
        if is_inner or (node.op == "linear" and (is_transformer or len(node.shape) > 2)):
            found.add(node)
    return found


def is_too_coarse(
    layers: Sequence[Node], noise: NoiseModel, multiplier: torch.Tensor | None
) -> bool:
    """Whether rare peaks leave a fixed scale too few steps, where scales per row come cheap."""
    return all(map(_reads_rows, layers)) and noise.input_snr_db(multiplier) < _LEAST_FIXED_SNR_DB


def _reads_rows(layer: Node) -> bool:
    sizes = *layer.args["weight"].shape[2:], *Geometry.of(layer).stride
    return math.prod(sizes) == 1
