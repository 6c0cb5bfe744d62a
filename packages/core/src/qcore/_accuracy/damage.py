"""Rank layers by what each does to the outputs when it alone runs in int8."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch

from qcore._accuracy.error import Sample, snr_db
from qcore._ir import interpreter
from qcore._ir.graph import Graph, Node
from qcore._reference.build import build_reference
from qcore._reference.modules import Epilogue, Layer
from qcore._registry import Backend


def rank_layers(
    graph: Graph, quantized: Graph, backend: Backend, samples: Sequence[Sample]
) -> list[tuple[Node, float]]:
    """The int8 layers with the signal-to-noise ratio that each leaves, the worst first.

    `quantized` has the nodes of the float `graph` in the same order, and the result names the
    float ones.
    """
    reference = build_reference(quantized, backend.config, backend.patterns, {})
    originals = dict(zip(quantized.nodes, graph.nodes, strict=True))
    ratios = {
        originals[unit.head]: snr_db(
            functools.partial(_run_with, graph, originals[unit.head], layer), samples
        )
        for layer, unit in reference.int8_units.items()
        if isinstance(layer, Layer)
    }
    return sorted(ratios.items(), key=lambda item: item[1])


def _run_with(graph: Graph, place: Node, layer: Layer, *inputs: torch.Tensor) -> list[Any]:
    bare = dataclasses.replace(layer, epilogue=Epilogue())

    def substitute(node: Node, arguments: dict[str, Any], result: Any) -> Any:
        if node is not place:
            return result
        return bare(bare.input.quantize(arguments["input"]) if bare.input else arguments["input"])

    return interpreter.run(graph, inputs, substitute)
