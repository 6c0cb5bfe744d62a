"""Float to uint8, on a calibrated grid or on scales that are found at run time."""

import dataclasses
import math
from dataclasses import dataclass

import torch

from qcore.plugins import Grid
from qcore_onednn._native import Statistic
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import reduce
from qcore_onednn.native.kernels.elementwise import add_map
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Fields, Table
from qcore_onednn.native.values import Access, Matrix, Memory, Value

_ROW_SCALE_BYTES = 8


def on_grid(grid: Grid, reader_axis: int | None, plan: Plan, value: Value) -> Value:
    has_choice = reader_axis is not None and len(grid.scale) == 1
    axis = reader_axis if has_choice and reader_axis else layout.natural_axis(value, grid)
    target = layout.new_matrix(value.shape, axis, grid)
    is_planar = value.dtype == torch.float32 and value.layout.is_contiguous()
    if not (is_planar and axis == 1 and len(value.shape) > 2 and target.columns <= 4):
        return add_map(plan, layout.as_matrix(plan, value, axis, None), Finish(output=grid), target)
    batch, channels, *image = value.shape
    sizes = {"batch": batch, "channels": channels, "pixels": math.prod(image)}
    plan.add(
        "QuantizePlanes",
        {"input": value.ref(), "output": target.fields(), **sizes},
        tasks=plan.tasks_for(target.rows, target.rows),
        reads=[Access(value.memory)],
        writes=[target.by_rows()],
        shape=value.shape,
    )
    return target.value


@dataclass
class Rounded:
    """A layer's input in uint8."""

    matrix: Matrix
    scales: Memory | None = None
    """Those found at run time. They are written by the same step as the matrix."""


class RunTimeScales:
    """Rounds the float input of a layer."""

    def __init__(
        self, axis: int, channels: int, granularity: str, multiplier: torch.Tensor | None = None
    ) -> None:
        self._table = Table(torch.ones(channels) if multiplier is None else multiplier)
        self._axis, self._granularity = axis, granularity
        self.recipe = granularity, axis, id(multiplier)
        """Layers with equal recipes can share a rounded input."""

    def __call__(self, plan: Plan, value: Value) -> Rounded:
        add_steps = self._round_rows if self._granularity == "row" else self._round_samples
        return plan.once((value, self.recipe), lambda: add_steps(plan, value))

    def delegate(self, plan: Plan, value: Value) -> tuple[Fields, list[Access]]:
        """For a step that rounds the rows of `value` itself: its RowRounding and its writes."""
        target = self._target(value)
        scales = Memory(target.rows * _ROW_SCALE_BYTES)
        plan.once((value, self.recipe), lambda: Rounded(target, scales))
        fields = {"multiplier": self._table, "output": target.fields(), "scales": scales.ref()}
        return fields, [target.by_rows(), dataclasses.replace(target.by_rows(), memory=scales)]

    def _target(self, value: Value) -> Matrix:
        target = Value.new(value.shape, torch.uint8, self._axis).as_matrix(self._axis)
        assert target
        return target

    def _round_rows(self, plan: Plan, value: Value) -> Rounded:
        source = layout.as_matrix(plan, value, self._axis, None)
        rounding, writes = self.delegate(plan, value)
        plan.add(
            "QuantizeRows",
            {
                "input": source.fields(),
                "rows": source.rows,
                "columns": source.columns,
                "rounding": rounding,
            },
            tasks=plan.tasks_for(source.rows * (source.columns / 4 + 60), source.rows),
            reads=[source.by_rows()],
            writes=writes,
            shape=value.shape,
        )
        return self(plan, value)

    def _round_samples(self, plan: Plan, value: Value) -> Rounded:
        source, target = layout.as_matrix(plan, value, self._axis, None), self._target(value)
        batch = value.shape[0]
        bounds, parts = reduce.partial_results(plan, source, batch, Statistic.bounds)
        block, per_channel = 4 * plan.kernels.lanes, self._granularity == "channel"
        table_bytes = 2 * 4 * math.ceil(source.columns / block) * block
        scales = Memory(batch * (table_bytes if per_channel else _ROW_SCALE_BYTES))
        plan.add(
            "QuantizeSamples",
            {
                "input": source.fields(),
                "bounds": bounds.fields(),
                "output": target.fields(),
                "batch": batch,
                "rows": source.rows // batch,
                "columns": source.columns,
                "parts": parts,
                "per_channel": per_channel,
                "multiplier": self._table,
                "scales": scales.ref(),
            },
            tasks=plan.tasks_for(source.rows * source.columns / 6, source.rows),
            reads=[source.by_rows(), bounds.value.by_samples()],
            writes=[target.by_rows(), Access(scales, pieces=batch)],
            shape=value.shape,
            scratch_bytes=table_bytes,
        )
        return Rounded(target, scales)
