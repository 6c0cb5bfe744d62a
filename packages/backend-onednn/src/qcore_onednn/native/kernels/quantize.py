"""Float to uint8, on a calibrated grid or on scales that are found at run time."""

import math
from dataclasses import dataclass

import torch

from qcore.plugins import Grid
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import reduce
from qcore_onednn.native.kernels.elementwise import add_map
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Table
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
        self._recipe = granularity, axis, id(multiplier)

    def __call__(self, plan: Plan, value: Value) -> Rounded:
        round_it = self._round_rows if self._granularity == "row" else self._round_samples
        return plan.once(
            (value, self._recipe), lambda: round_it(plan, *self._matrices(plan, value))
        )

    def _matrices(self, plan: Plan, value: Value) -> tuple[Matrix, Matrix]:
        target = Value.new(value.shape, torch.uint8, self._axis).as_matrix(self._axis)
        assert target
        return layout.as_matrix(plan, value, self._axis, None), target

    def _round_rows(self, plan: Plan, source: Matrix, target: Matrix) -> Rounded:
        scales = Memory(source.rows * _ROW_SCALE_BYTES)
        plan.add(
            "QuantizeRows",
            self._fields(source, target, scales) | {"rows": source.rows},
            tasks=plan.tasks_for(source.rows * (source.columns / 4 + 60), source.rows),
            reads=[source.by_rows()],
            writes=[target.by_rows(), Access(scales, target.by_rows().pattern)],
            shape=source.value.shape,
        )
        return Rounded(target, scales)

    def _round_samples(self, plan: Plan, source: Matrix, target: Matrix) -> Rounded:
        batch = source.value.shape[0]
        bounds, parts = reduce.partial_results(plan, source, batch, finds_bounds=True)
        table_bytes = 2 * 4 * (source.columns + 4 * plan.kernels.lanes)
        scales = Memory(batch * table_bytes)
        sizes = {"batch": batch, "rows": source.rows // batch, "parts": parts}
        plan.add(
            "QuantizeSamples",
            self._fields(source, target, scales)
            | {"bounds": bounds.fields(), "per_channel": self._granularity == "channel", **sizes},
            tasks=plan.tasks_for(source.rows * source.columns / 6, source.rows),
            reads=[source.by_rows(), bounds.anywhere()],
            writes=[target.by_rows(), Access(scales)],
            shape=source.value.shape,
            scratch_bytes=table_bytes,
        )
        return Rounded(target, scales)

    def _fields(self, source: Matrix, target: Matrix, scales: Memory) -> dict[str, object]:
        return {
            "input": source.fields(),
            "output": target.fields(),
            "columns": source.columns,
            "multiplier": self._table,
            "scales": scales.ref(),
        }
