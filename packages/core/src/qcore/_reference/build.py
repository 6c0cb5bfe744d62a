"""Assemble the reference model of a graph, for one backend's config and patterns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from qcore._fuse import Unit, fuse
from qcore._ir import ops
from qcore._ir.graph import Graph, Node, leaves, map_leaves
from qcore._ir.interpreter import folded_weight, has_constant_weight
from qcore._ir.layers import Geometry, is_depthwise, multiply_adds
from qcore._reference.eligibility import Eligibility, is_operation, tensor_inputs
from qcore._reference.grid import Grid
from qcore._reference.modules import (
    Epilogue,
    Layer,
    Lookup,
    Operation,
    Quantize,
    Stage,
    tensor_parameters,
)
from qcore._reference.scales import Need, Plan, Scales
from qcore._weights.quantized import WEIGHT_MAX, QuantizedWeight, dequantized
from qcore.plugins._config import BackendConfig


@dataclass
class ReferenceModel:
    module: fx.GraphModule
    float_reasons: dict[Unit, str | None]
    """For every unit, in order."""
    int8_units: dict[nn.Module, Unit]


def build_reference(
    graph: Graph, config: BackendConfig, patterns: Collection[str], declined: Mapping[Node, str]
) -> ReferenceModel:
    eligibility = Eligibility(config, declined)

    def may_lead(node: Node) -> bool:
        return not eligibility.obstacle(node) if node.kind is ops.Kind.LAYER else is_operation(node)

    units = fuse(graph, patterns, may_lead)
    builder = _Builder(Scales(graph, units, config, eligibility), config)
    module = builder.build(graph, units)
    reasons = {unit: builder.scales.plans[unit].float_reason for unit in units}
    return ReferenceModel(module, reasons, builder.int8_units)


class _Builder:
    def __init__(self, scales: Scales, config: BackendConfig) -> None:
        self.scales, self._config = scales, config
        self.int8_units: dict[nn.Module, Unit] = {}
        self._graph = fx.Graph()
        self._attributes: dict[str, Any] = {}
        self._forms: dict[Node, dict[Grid | None, fx.Node]] = {}
        """For each value, what its writer wrote and then what Quantize steps made of that."""

    def build(self, graph: Graph, units: list[Unit]) -> fx.GraphModule:
        for index, node in enumerate(graph.inputs):
            self._forms[node] = {None: _described(self._graph.placeholder(f"x{index}"), node)}
        for unit in units:
            plan = self.scales.plans[unit]
            step = _described(self._emit(unit, plan), unit.result)
            step.meta["unit"] = unit
            self._forms[unit.result] = {plan.output: step}
        taken: set[Node] = set(graph.inputs)
        self._graph.output(tuple(self._output(value, taken) for value in graph.outputs))
        return fx.GraphModule(self._attributes, self._graph)

    def _emit(self, unit: Unit, plan: Plan) -> fx.Node:
        head = unit.head
        if head.kind is ops.Kind.TABLE and not plan.float_reason:
            table = Lookup(head.name, head.args["weight"])
            return self._call_module(table, (self._read(head.args["indices"]),))
        is_layer = head.kind is ops.Kind.LAYER and not plan.float_reason
        if not is_layer and not is_operation(head):
            return self._call(head, plan.output)
        inputs = tensor_inputs(head)
        sources = [*inputs, *unit.operands]
        needs = plan.needs or [Need.FLOAT] * len(sources)
        grids = [self._grid_for(*pair) for pair in zip(sources, needs, strict=True)]
        stages = tuple(Stage(str(node.op), _options(node)) for node in unit.nodes[1:])
        epilogue = Epilogue(stages, tuple(grids[len(inputs) :]), plan.output)
        options = {} if is_layer else _options(head)
        late = {name: options.pop(name) for name in list(options) if _has_nodes(options[name])}
        module: nn.Module
        if is_layer:
            module = self._layer(unit, grids[0], epilogue)
        else:
            module = Operation(
                name=head.name,
                op=str(head.op),
                epilogue=epilogue,
                inputs=tuple(grids[: len(inputs)]),
                options=options,
            )
        if not (is_layer or plan.float_reason or plan.output or any(grids)):
            plan.float_reason = "its inputs and its result are float"
        if not plan.float_reason:
            self.int8_units[module] = unit
        args = tuple(self._read(*pair) for pair in zip(sources, grids, strict=True))
        return self._call_module(module, args, map_leaves(self._read, late))

    def _layer(self, unit: Unit, grid: Grid | None, epilogue: Epilogue) -> Layer:
        node, geometry = unit.head, Geometry.of(unit.head)
        weight = node.args["weight"]
        multiplier = weight.input_multiplier
        values, scale = weight.values, weight.scale
        if self._config.weight_max < WEIGHT_MAX:
            narrow = QuantizedWeight.of(values, limit=self._config.weight_max)
            values, scale = narrow.values, scale * narrow.scale
        if node.gain is not None:
            scale = scale * node.gain
        if grid and grid.axis is not None and is_depthwise(node):
            scale = scale * grid.scale.repeat_interleave(len(values) // geometry.groups)
        elif grid:
            scale = scale * grid.scale[0] * (1 if multiplier is None else multiplier[0])
        bias = node.args["bias"]
        return Layer(
            name=node.name,
            op=str(node.op),
            epilogue=epilogue,
            weight=values,
            scale=scale,
            bias=torch.zeros_like(scale) + (0 if bias is None else bias),
            geometry=geometry,
            input=grid,
            input_multiplier=None if grid else multiplier,
            limit=self._config.activation_max,
            output_range=self.scales.uniform_grid(unit.result) if unit.result.range else None,
            multiply_adds=multiply_adds(node),
        )

    def _call(self, node: Node, grid: Grid | None) -> fx.Node:
        """A plain ATen call. With a grid it is a reshape, which works on uint8 as it is."""
        arguments = node.args
        if has_constant_weight(node):
            arguments = arguments | {"weight": Geometry.of(node).torch_layout(folded_weight(node))}
        read = {
            name: self._read(value, grid) if name == "input" else map_leaves(self._read, value)
            for name, value in arguments.items()
        }
        return self._graph.call_function(
            ops.function_of(node.target), *ops.unbind(node.target, read)
        )

    def _call_module(self, module: nn.Module, args: Any, kwargs: Any = None) -> fx.Node:
        node = self._graph.call_module(self._attach(str(module.op), module), args, kwargs)
        node.meta["reference"] = module
        return node

    def _grid_for(self, source: Any, need: Grid | Need) -> Grid | None:
        if isinstance(need, Grid):
            return need
        if need is Need.FLOAT:
            return None
        written = next(iter(self._forms[source]))
        return written if written or need is Need.EITHER else self.scales.any_grid(source)

    def _read(self, value: Any, grid: Grid | None = None) -> Any:
        value = dequantized(value)
        if isinstance(value, torch.Tensor):
            return self._graph.get_attr(self._attach("constant", value))
        if not isinstance(value, Node):
            return value
        forms = self._forms[value]
        if grid not in forms:
            assert grid
            forms[grid] = _described(self._call_module(Quantize(grid), (forms[None],)), value)
        return forms[grid]

    def _output(self, value: Any, taken: set[Node]) -> Any:
        """Engines leave tensors channels-last, on which the caller's `view` would fail.

        The model's own copies were dropped, and the caller may write to a result. So none shares
        memory with a constant, or with the inputs and the results that are `taken`.
        """
        if getattr(value, "dtype", None) is None:
            return self._read(value)
        result, owner = self._read(value), _owner_of_memory(value)
        if not isinstance(owner, Node) or owner in taken:
            dense: dict[str, Any] = {"memory_format": torch.contiguous_format}
            return self._graph.call_method("clone", (result,), dense)
        taken.add(owner)
        return self._graph.call_method("contiguous", (result,))

    def _attach(self, stem: str, value: Any) -> str:
        name = f"{stem}_{len(self._attributes)}"
        self._attributes[name] = value
        return name


def _options(node: Node) -> dict[str, Any]:
    inputs = tensor_parameters(str(node.op))
    return {name: value for name, value in node.args.items() if name not in inputs}


def _has_nodes(value: Any) -> bool:
    return any(isinstance(leaf, Node) for leaf in leaves(value))


def _owner_of_memory(value: Any) -> Any:
    """The node or the constant whose memory it may share, or None if that is unclear."""
    while isinstance(value, Node) and value.args and ops.may_alias(ops.function_of(value.target)):
        value = value.args.get("input", value.args.get("0"))
    return value


def _described(emitted: fx.Node, node: Node) -> fx.Node:
    emitted.meta["example"] = node.dtype, node.shape
    return emitted
