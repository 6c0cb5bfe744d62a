"""Depthwise convolutions: filters packed four rows to a lane, for each row of a band."""

import math

import torch
from torch.nn import functional

from qcore.plugins import Layer
from qcore_onednn import _native
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import channels
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.kernels.layer import Job, LayerKernel
from qcore_onednn.native.kernels.quantize import Rounded, RunTimeScales
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Table, select_channels
from qcore_onednn.native.values import Value

_BUFFERED_ROWS = 32  # kBlockRows in csrc/kernels/epilogue.h


class Depthwise(LayerKernel):
    def __init__(self, layer: Layer, isa: _native.Kernels) -> None:
        # With several outputs per input channel, each output gets a copy of its input.
        columns = len(layer.weight)
        sources = torch.arange(columns) // (columns // layer.in_channels)
        self._grid = select_channels(layer.input, layer.in_channels, sources)
        super().__init__(layer, isa, "channel", self._grid.zero_point if self._grid else None)
        height = self.weight.shape[2]
        stride, dilation = layer.geometry.stride[0], layer.geometry.dilation[0]
        self._block = 4 * isa.lanes
        self._quads = math.ceil(height / 4)
        self._band = (4 * self._quads - height) // stride + 1 if dilation == 1 else 1
        is_dense_3x3 = self.weight.shape[2:] == (3, 3) and set(layer.geometry.dilation) == {1}
        self._fields = {
            "quads": self._quads,
            "band": self._band,
            "slides": is_dense_3x3 and set(layer.geometry.stride) in ({1}, {2}),
            "weights": Table(self._pack(stride), torch.int8),
        }
        self._repeat = channels.Gather(sources) if columns > layer.in_channels else None
        self._run_time_scales = (
            None if layer.input else RunTimeScales(layer.axis, columns, "channel")
        )

    def may_fold(self, finish: Finish, is_shallow: bool) -> bool:
        return is_shallow and not finish.arithmetic

    def round_input(self, plan: Plan, value: Value) -> Rounded:
        if self._repeat:
            value = self._repeat(plan, value, self.layer.input)
        if self._run_time_scales:
            return self._run_time_scales(plan, value)
        return Rounded(layout.as_matrix(plan, value, 1, self._grid))

    def add_step(self, plan: Plan, job: Job) -> None:
        source, target, taps = job.source.matrix, job.target, self.weight[0].numel()
        lines, blocks = job.batch * job.y.output, math.ceil(target.columns / self._block)
        tasks = plan.tasks_for(target.rows * target.columns * (taps + 16) / 100, lines * blocks)
        row_parts = min(tasks, lines)
        column_parts = min(tasks // row_parts, blocks)
        by_rows = column_parts == 1 and lines % row_parts == 0
        parts = {"row_parts": row_parts, "column_parts": column_parts}
        plan.add(
            "Depthwise",
            job.fields | self._fields | parts,
            tasks=row_parts * column_parts,
            reads=job.reads(source.value.by_samples() if by_rows else source.anywhere())
            + [each.by_rows() if by_rows else each.anywhere() for each in [job.operand] if each],
            writes=[target.by_rows() if by_rows else target.anywhere()],
            shape=(target.rows, target.columns, taps),
            scratch_bytes=4
            * self._block
            * (self._quads * job.x.padded + self._band * job.x.output + _BUFFERED_ROWS),
            multiply_adds=target.rows * self.weight.numel(),
        )

    def _pack(self, stride: int) -> torch.Tensor:
        """[block][row of the band][quad][x tap][channel][4]"""
        filters = self.weight[:, 0]
        columns, height, width = filters.shape
        shifted = [
            functional.pad(
                filters, (0, 0, top, 4 * self._quads - height - top, 0, -columns % self._block)
            )
            for top in range(0, self._band * stride, stride)
        ]
        split = torch.stack(shifted).reshape(self._band, -1, self._block, self._quads, 4, width)
        return split.permute(1, 0, 3, 5, 2, 4)
