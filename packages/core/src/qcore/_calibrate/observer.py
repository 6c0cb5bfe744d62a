"""Collect statistics for the tensors of a graph that int8 steps may read or write."""

from typing import Any

import torch

from qcore._accuracy.error import Sample
from qcore._calibrate.statistics import Statistics
from qcore._ir import interpreter
from qcore._ir.graph import Graph, Node, Range, map_leaves
from qcore._ir.layers import channel_axis, keeps_channels
from qcore._ir.ops import Kind

_KEEPS_AXES = (Kind.ACTIVATION, Kind.ARITHMETIC, Kind.AVERAGE, Kind.SELECT, Kind.CHANNELS)
_CHECKED_ROWS = 8


class Observer:
    """Runs a graph in float, and watches."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.samples: list[Sample] = []
        """The first few calls, to check the result with."""
        self.statistics = {node: Statistics(axis) for node, axis in _channel_axes(graph).items()}

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        # A constant batch shows nothing of what will come. With only such, scales stay free.
        if not self.samples and all(x.numel() > 1 and (x == x.flatten()[0]).all() for x in inputs):
            return interpreter.run(self._graph, inputs)
        outputs = interpreter.run(self._graph, inputs, self._observe)
        kept_rows = sum(max(len(each.inputs[0]), 1) for each in self.samples)
        if inputs and inputs[0].dim() and kept_rows < _CHECKED_ROWS:
            # Copied, as the Python code around a part may write to either.
            self.samples.append(Sample(*map_leaves(_copy, [inputs, outputs])))
        return outputs

    def write_ranges(self) -> None:
        for node in (*self._graph.inputs, *self._graph.nodes):
            if node in self.statistics and self.statistics[node].usable:
                node.range = self.statistics[node].range()
                node.range = _inherited_range(node) or node.range

    def _observe(self, node: Node, _: dict[str, Any], result: Any) -> Any:
        if node in self.statistics:
            self.statistics[node].update(result)
        return result


def _inherited_range(node: Node) -> Range | None:
    """Channels that keep their ranges are not rounded a second time."""
    parts: Any
    if node.op == "cat" and node.args["dim"] == 1:
        parts = node.args["tensors"]
    elif node.kind is Kind.SELECT and keeps_channels(node):
        parts = [node.args["input"]]
    else:
        return None
    ranges: list[Any] = [getattr(each, "range", None) for each in parts]
    if not node.range or not all(each and each.axis == 1 for each in (node.range, *ranges)):
        return None
    low, high = torch.cat([each.low for each in ranges]), torch.cat([each.high for each in ranges])
    return Range(low, high, 1) if low.shape == node.range.low.shape else None


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _channel_axes(graph: Graph) -> dict[Node, int | None]:
    """The tensors to watch. A reading layer's channel axis wins over the writing layer's."""
    axes: dict[Node, int | None] = {}
    for node in graph.nodes:
        sources = [source for source in node.inputs if source in axes]
        if node.dtype != torch.float32:
            continue
        if interpreter.has_constant_weight(node):
            axes[node] = axes[node.args["input"]] = channel_axis(node)
        elif sources and node.kind in _KEEPS_AXES:
            same_rank = len(sources[0].shape) == len(node.shape)
            axes[node] = axes[sources[0]] if same_rank else None
        elif sources and node.kind is Kind.RESHAPE:
            axes[node] = None
    return axes
