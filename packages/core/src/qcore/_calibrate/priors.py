"""What batch norms say about a network's tensors, for when there is no data.

A batch norm's output has the mean and the deviation of its parameters. That is good enough to
prepare weights with. No scale is ever fixed from it.
"""

import torch

from qcore._calibrate.statistics import Statistics
from qcore._ir import ops
from qcore._ir.graph import Graph, Node

_QUANTILES = 64


def estimate_statistics(graph: Graph) -> dict[Node, Statistics]:
    normal = torch.special.ndtri(
        (torch.arange(_QUANTILES, dtype=torch.float32) + 0.5) / _QUANTILES
    )[:, None]
    draws: dict[Node, torch.Tensor] = {}
    for node in graph.nodes:
        known = [draws[source] for source in node.inputs if source in draws]
        if node.normalized_to:
            mean, deviation = node.normalized_to
            draws[node] = mean + deviation * normal
        elif not known or len(known) != len(node.inputs):
            continue
        elif node.kind is ops.Kind.ACTIVATION:
            draws[node] = ops.call(node.target, node.args | {"input": known[0]})
        elif node.op == "max_pool2d":
            draws[node] = known[0]
        elif node.op == "add" and len(known) == 2 and known[0].shape == known[1].shape:
            # Independent terms, taken to add up to a normal distribution.
            variance = known[0].var(0) + known[1].var(0)
            draws[node] = known[0].mean(0) + known[1].mean(0) + variance.sqrt() * normal
    estimates = {node: Statistics(axis=1) for node in draws}
    for node, statistics in estimates.items():
        statistics.update(draws[node])
    return estimates
