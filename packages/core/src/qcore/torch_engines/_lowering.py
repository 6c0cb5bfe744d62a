"""Core passes plain uint8 tensors between modules. Torch's operators want quint8."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn

from qcore.plugins import Grid
from qcore.torch_engines._coding import Coding, unwrap


class OnUint8(nn.Module):
    """Lets a module on quint8 tensors be called like the reference module that it replaces."""

    def __init__(self, module: nn.Module, inputs: Sequence[Grid | None]) -> None:
        super().__init__()
        self.module = module
        self._sources = [Coding(grid) if grid else None for grid in inputs]

    def forward(self, *tensors: torch.Tensor, **options: Any) -> torch.Tensor:
        pairs = zip(self._sources, tensors, strict=True)
        y = self.module(*(source.wrap(x) if source else x for source, x in pairs), **options)
        return unwrap(y) if y.is_quantized else y


def keep_quint8(model: fx.GraphModule) -> fx.GraphModule:
    """Let the modules of `module_mappings` hand quint8 tensors straight to each other.

    They must be all the model's int8 modules. Between them core puts only reshapes, which take
    quint8 as it is.
    """
    for node in model.graph.find_nodes(op="call_module"):
        if isinstance(child := model.get_submodule(node.target), OnUint8):
            model.add_module(node.target, child.module)
            node.meta["kernel"] = type(child.module).__name__
    return model


def call_directly(model: fx.GraphModule) -> fx.GraphModule:
    """Skip `nn.Module`'s attribute search and hook checks, which cost microseconds a layer."""
    for node in model.graph.find_nodes(op="call_module"):
        with model.graph.inserting_after(node):
            forward = model.get_submodule(node.target).forward
            call = model.graph.call_function(forward, node.args, node.kwargs, name=node.name)
        node.replace_all_uses_with(call, propagate_meta=True)
        model.graph.erase_node(node)
    model.recompile()
    return model
