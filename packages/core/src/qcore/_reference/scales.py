"""Decide which tensors are uint8, and on which grid.

Readers state what they need, from the last unit to the first. A unit writes uint8 when all of
its readers can agree on one grid. Otherwise it writes float, and each grid gets a Quantize step.
"""

import enum
import functools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from qcore._fuse import Unit
from qcore._ir.graph import Graph, Node, Range
from qcore._ir.layers import channel_axis, is_depthwise
from qcore._ir.ops import OPS, Kind
from qcore._reference.eligibility import Eligibility, tensor_inputs
from qcore._reference.grid import Grid, fit
from qcore.plugins._config import BackendConfig


class Need(enum.Enum):
    FLOAT = "float"
    ANY_GRID = "uint8, on any grid"
    EITHER = "whatever the tensor is anyway"


@dataclass
class Plan:
    """For one unit."""

    float_reason: str | None = None
    needs: list[Grid | Need] = field(default_factory=list)
    """For each tensor input of the head, and then each operand."""
    output: Grid | None = None


class Scales:
    def __init__(
        self, graph: Graph, units: list[Unit], config: BackendConfig, eligibility: Eligibility
    ) -> None:
        self._config, self._eligibility = config, eligibility
        self._readers = graph.readers()
        self._uniform_grid = functools.cache(self._make_uniform_grid)
        self._channel_grid = functools.cache(self._make_channel_grid)
        self._from_int8 = self._trace_int8(units)
        self._needs: dict[Node, list[Grid | Need]] = defaultdict(list)
        self._feeds_int8: set[Node] = set()
        self._note(graph.outputs, [Need.FLOAT] * len(graph.outputs))
        self.plans = {unit: self._plan(unit) for unit in reversed(units)}

    def any_grid(self, value: Node) -> Grid:
        """The grid for a reader that takes any, shared with a choosier reader if there is one."""
        return next(iter(self._demanded(value)), None) or self._channel_grid(value)

    def uniform_grid(self, value: Node, multiplier: torch.Tensor | None = None) -> Grid:
        """A grid on which `value * multiplier` has one scale and one zero point."""
        return self._uniform_grid(value, multiplier)

    def _trace_int8(self, units: list[Unit]) -> set[Node]:
        """The results that can be written in uint8 without a Quantize step."""
        found: set[Node] = set()
        for unit in units:
            head = unit.head
            if head.kind is Kind.RESHAPE:
                able = head.args["input"] in found and not head.float_reason
            elif head.kind is Kind.TABLE or self._eligibility.obstacle(head):
                able = False
            elif head.kind is Kind.LAYER:
                able = self._eligibility.is_static(head)
            else:
                able = any(each in found for each in tensor_inputs(head))
            if able and unit.result.range:
                found.add(unit.result)
        return found

    def _plan(self, unit: Unit) -> Plan:
        head, output = unit.head, self._output_grid(unit)
        if head.kind is Kind.TABLE:
            return Plan(self._eligibility.obstacle(head))
        if head.kind is Kind.RESHAPE and output:
            plan = Plan(None, [output], output)
        elif reason := self._eligibility.obstacle(head) or self._lacks_neighbours(unit, output):
            plan = Plan(reason)
        elif head.kind is Kind.LAYER:
            plan = Plan(None, [self._layer_need(head)], output)
        elif head.kind is Kind.SELECT and output:
            plan = Plan(None, [output], output)
        else:
            plan = Plan(
                None, [self._operand_need(head, each) for each in tensor_inputs(head)], output
            )

        sources = [source for node in unit.nodes for source in node.inputs]
        if unit.result in self._feeds_int8 or not plan.float_reason:
            self._feeds_int8.update(sources)
        if plan.float_reason:
            self._note(sources, [Need.FLOAT] * len(sources))
            return plan
        takes_uint8 = plan.needs != [Need.FLOAT]
        for operand in unit.operands:
            is_uint8 = takes_uint8 and isinstance(operand, Node) and operand in self._from_int8
            plan.needs.append(self._operand_need(head, operand) if is_uint8 else Need.FLOAT)
        self._note([*tensor_inputs(head), *unit.operands], plan.needs)
        return plan

    def _lacks_neighbours(self, unit: Unit, output: Grid | None) -> str | None:
        """An op without weights gains from int8 only between other int8 steps."""
        if unit.head.kind is Kind.LAYER:
            return None
        if unit.result not in self._from_int8:
            return "its inputs are float"
        head = unit.head
        writes_float = (
            head.kind in (Kind.AVERAGE, Kind.SELECT) or head.op in self._config.per_channel_ops
        )
        # A uint8 input saves time before another int8 step. At the end it only costs accuracy.
        is_worthwhile = output or (writes_float and unit.result in self._feeds_int8)
        return None if is_worthwhile else "its result is needed in float"

    def _output_grid(self, unit: Unit) -> Grid | None:
        value, head = unit.result, unit.head
        demanded = self._demanded(value)
        if value not in self._from_int8 or Need.FLOAT in self._needs[value] or len(demanded) > 1:
            return None
        axis = channel_axis(head) if head.kind is Kind.LAYER else 1
        if head.kind is not Kind.RESHAPE and head.op in self._config.per_channel_ops:
            grid = self.any_grid(value)
            if grid.axis in (None, axis):
                return grid
        if not demanded:
            return self.uniform_grid(value)
        return demanded[0] if demanded[0].axis is None else None

    def _layer_need(self, layer: Node) -> Grid | Need:
        if not self._eligibility.is_static(layer):
            return Need.FLOAT
        source = layer.args["input"]
        if (
            is_depthwise(layer)
            and source.range.axis == 1
            and layer.op in self._config.per_channel_ops
        ):
            return Need.ANY_GRID
        return self.uniform_grid(source, layer.args["weight"].input_multiplier)

    def _operand_need(self, reader: Node, source: Node | torch.Tensor) -> Grid | Need:
        assert isinstance(source, Node)
        per_channel = reader.op in self._config.per_channel_ops
        return Need.EITHER if per_channel else self.uniform_grid(source)

    def _note(self, sources: list[Any], needs: list[Grid | Need]) -> None:
        for source, need in zip(sources, needs, strict=True):
            if isinstance(source, Node):
                self._needs[source].append(need)

    def _demanded(self, value: Node) -> list[Grid]:
        return list(dict.fromkeys(each for each in self._needs[value] if isinstance(each, Grid)))

    def _expected(self, value: Node) -> Range:
        """The value's range, less what its only reader would flatten anyway."""
        assert value.range
        reader, *others = self._readers[value]
        is_known = reader and reader.op and not others
        low, high = OPS[str(reader.op)].domain if reader and is_known else (-math.inf, math.inf)
        return Range(
            value.range.low.clamp(min=low), value.range.high.clamp(max=high), value.range.axis
        )

    def _make_channel_grid(self, value: Node) -> Grid:
        return Grid.covering(self._expected(value), self._config.activation_max)

    def _make_uniform_grid(self, value: Node, multiplier: torch.Tensor | None) -> Grid:
        expected, limit = self._expected(value), self._config.activation_max
        if multiplier is None:
            return Grid.covering(expected.overall(), limit)
        low, high = (expected.low * multiplier).min(), (expected.high * multiplier).max()
        scale, zero_point = fit(low, high, limit)
        return Grid(scale / multiplier, zero_point.repeat(len(multiplier)), expected.axis, limit)
