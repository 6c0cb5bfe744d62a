"""A qcore backend in plain integer arithmetic: linears, and activations as lookup tables."""

import torch
from torch import fx, nn

from qcore import plugins

FRACTION_BITS = 30


class IntegerLinear(nn.Module):
    """Supplies the integer sums, and leaves scales and bias to the reference layer."""

    def __init__(self, layer: plugins.Layer) -> None:
        super().__init__()
        if layer.in_channels * 255 * 127 >= 2**31:
            raise plugins.UnsupportedError("its sums could overflow 32 bits")
        self.layer, self.weight = layer, layer.weight.t().int()

    def sums(self, x: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
        return (x.int() - zero_point.int()) @ self.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer.run(lambda x, zero_point: self.sums(x, zero_point).float(), x)


class LinearRelu(IntegerLinear):
    """uint8 to uint8 in fixed point. The relu is free: it only raises the clamp's lower end."""

    def __init__(self, layer: plugins.Layer, source: plugins.Grid, target: plugins.Grid) -> None:
        super().__init__(layer)
        factor = layer.scale.double() / target.scale
        offset = layer.bias.double() / target.scale + target.zero_point + 0.5
        if factor.abs().max() >= 1 or offset.abs().max() >= 2**31:
            raise plugins.UnsupportedError("its scales do not fit fixed point")
        self.factor, self.offset = ((each * 2**FRACTION_BITS).long() for each in (factor, offset))
        self.zero_point, self.bounds = source.zero_point, (int(target.zero_point), target.limit)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = (self.sums(x, self.zero_point) * self.factor + self.offset) >> FRACTION_BITS
        return steps.clamp(*self.bounds).to(torch.uint8)


class Lookup(nn.Module):
    """A uint8 input has only 256 values, so the reference module can answer them all ahead."""

    def __init__(self, activation: plugins.Operation) -> None:
        super().__init__()
        self.table = activation(torch.arange(256, dtype=torch.uint8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.table[x.long()]


def build_linear_relu(layer: plugins.Layer) -> nn.Module:
    source, target = layer.input, layer.epilogue.output
    return LinearRelu(layer, source, target) if source and target else IntegerLinear(layer)


@plugins.hookimpl
def qcore_backend_config() -> plugins.BackendConfig:
    return plugins.BackendConfig(ops={"linear", *plugins.ACTIVATIONS}, dynamic_ops={"linear"})


@plugins.hookimpl
def qcore_fusion_patterns() -> list[str]:
    return ["linear+relu"]


@plugins.hookimpl
def qcore_module_mappings() -> dict[str, plugins.ModuleBuilder]:
    return {
        "linear": IntegerLinear,
        "linear+relu": build_linear_relu,
        **dict.fromkeys(plugins.ACTIVATIONS, Lookup),
    }


@plugins.hookimpl
def qcore_lower(model: fx.GraphModule) -> nn.Module:
    """Two lookups in a row become one."""
    modules = dict(model.named_children())
    for node in model.graph.find_nodes(op="call_module"):
        source = node.all_input_nodes[0]
        first, second = modules.get(source.target), modules[node.target]
        if isinstance(first, Lookup) and isinstance(second, Lookup) and len(source.users) == 1:
            second.table = second(first.table)
            node.args = source.args
            model.graph.erase_node(source)
    model.recompile()
    return model
