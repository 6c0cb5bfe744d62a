"""Let a layer write uint8 itself, where its only reader would round it.

Core leaves such pairs after layers with run-time scales.
"""

import dataclasses
from collections.abc import Callable

from torch import fx, nn

from qcore.plugins import Layer, Quantize
from qcore_onednn.native.nodes import shape_of


def fuse_into_layers(model: fx.GraphModule, build: Callable[[Layer], nn.Module]) -> None:
    for node in list(model.graph.nodes):
        if not isinstance(step := node.meta.get("reference"), Quantize):
            continue
        (source,) = node.all_input_nodes
        layer = source.meta.get("reference")
        if not isinstance(layer, Layer) or len(source.users) > 1:
            continue
        if step.grid.axis in (None, layer.axis % len(shape_of(source))):
            epilogue = dataclasses.replace(layer.epilogue, output=step.grid)
            source.meta["reference"] = dataclasses.replace(layer, epilogue=epilogue)
            model.add_module(source.target, build(source.meta["reference"]))
            node.replace_all_uses_with(source)
            model.graph.erase_node(node)
    model.recompile()
