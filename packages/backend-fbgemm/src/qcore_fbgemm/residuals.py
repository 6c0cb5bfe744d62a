"""Put residual adds on torch's own operator, which is twice as fast but takes one scale a tensor.

Core gives each channel of a layer's output its own scale. Where the sum is rounded with a single
scale anyway, that gains little, and the layer can write with a single scale too.
"""

import dataclasses
from collections.abc import Mapping

from torch import fx

from qcore.plugins import Grid, Layer, ModuleBuilder, Operation

# An operand's step, in steps of the sum. A coarser one would be the main source of noise.
_COARSEST_STEP = 3.0


def simplify_adds(model: fx.GraphModule, mappings: Mapping[str, ModuleBuilder]) -> None:
    def replace(node: fx.Node, **changes: object) -> None:
        reference = node.meta["reference"] = dataclasses.replace(node.meta["reference"], **changes)
        model.add_module(str(node.target), mappings[reference.op](reference))

    for node in model.graph.find_nodes(op="call_module"):
        add = node.meta["reference"]
        if not (isinstance(add, Operation) and add.op == "add"):
            continue
        operands = list(zip(node.args, add.inputs, strict=True))
        grids = tuple(_with_one_scale(*operand, add.epilogue.output) for operand in operands)
        if not all(grids):
            continue
        for (source, old), new in zip(operands, grids, strict=True):
            if new is not old:
                epilogue = source.meta["reference"].epilogue
                replace(source, epilogue=dataclasses.replace(epilogue, output=new))
        replace(node, inputs=grids)


def _with_one_scale(source: fx.Node, grid: Grid | None, total: Grid | None) -> Grid | None:
    """A grid of one scale on which the operand can be had at no cost, if there is one."""
    if grid is None or total is None or total.axis is not None:
        return None
    if grid.axis is None:
        return grid
    layer = source.meta.get("reference")
    if not isinstance(layer, Layer) or len(source.users) > 1 or layer.output_range is None:
        return None
    is_fine_enough = layer.output_range.scale <= _COARSEST_STEP * total.scale
    return layer.output_range if is_fine_enough else None
