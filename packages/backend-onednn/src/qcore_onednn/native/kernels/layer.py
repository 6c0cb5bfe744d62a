"""What the dense and the depthwise kernel have in common: shapes, input, scales and epilogue."""

import abc
import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from qcore.plugins import Layer, UnsupportedError
from qcore_onednn import _native
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, rescale
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.kernels.quantize import Rounded, RunTimeScales
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Fields, Table
from qcore_onednn.native.values import Access, Matrix, Value


class Axis:
    """As in csrc/steps.h."""

    def __init__(
        self,
        input: int,
        output: int,
        kernel: int = 1,
        stride: int = 1,
        dilation: int = 1,
        padding: int = 0,
    ) -> None:
        self.input, self.output, self.kernel = input, output, kernel
        self.stride, self.dilation, self.padding = stride, dilation, padding
        self.reach = (kernel - 1) * dilation + 1
        self.padded = (output - 1) * stride + self.reach
        self.pads = padding > 0 or self.padded > input

    def fields(self) -> Fields:
        return {name: value for name, value in vars(self).items() if name not in ("reach", "pads")}


@dataclass
class Job:
    """A layer at one input shape. A 1-D convolution runs along y, and so do a linear's rows."""

    source: Rounded
    batch: int
    y: Axis
    x: Axis
    target: Matrix
    operand: Matrix | None
    fields: Fields
    """Those that both kinds of step have."""

    def reads(self, source: Access) -> list[Access]:
        """The input's access, and the like one to its run-time scales."""
        scales = self.source.scales
        return [source, *([dataclasses.replace(source, memory=scales)] if scales else [])]


class LayerKernel(abc.ABC):
    widens_input = False
    """Whether it copies a block's rows to int16, with all that lies between them."""

    def __init__(
        self, layer: Layer, isa: _native.Kernels, granularity: str, zero_points: torch.Tensor | None
    ) -> None:
        """`zero_points` are those of a calibrated input: one, or one per output channel."""
        self.layer, self.isa = layer, isa
        self.granularity = granularity
        self.weight = layer.weight.reshape(*layer.weight.shape, *[1] * (4 - layer.weight.dim()))
        self._finish = Finish.after(layer.epilogue)
        self._run_time_scales = (
            None
            if layer.input
            else RunTimeScales(
                layer.axis, layer.in_channels, self.granularity, layer.input_multiplier
            )
        )
        self._rescale, self._folded_rescale = self._rescale_tables(zero_points)

    @abc.abstractmethod
    def add_step(self, plan: Plan, job: Job) -> None: ...

    def may_fold(self, finish: Finish, is_shallow: bool) -> bool:
        """Whether the kernel can run a linear epilogue of this form in registers."""
        return True

    def round_input(self, plan: Plan, value: Value) -> Rounded:
        if self._run_time_scales:
            return self._run_time_scales(plan, value)
        has_taps = self.weight.shape[2:] != (1, 1) or any(self.layer.geometry.padding)
        packed = has_taps or self.widens_input
        return Rounded(layout.as_matrix(plan, value, self.layer.axis, self.layer.input, packed))

    def __call__(
        self, plan: Plan, value: Value, operand: Value | None = None, sizes: list[int] | None = None
    ) -> Value:
        """`sizes` overrides those of the output image, with padding at the far end to match."""
        layer, finish = self.layer, self._finish
        fits = len(value.shape) == layer.weight.dim() or (layer.op == "linear" and value.shape)
        if not fits or value.shape[layer.axis] != layer.in_channels:
            raise UnsupportedError("the input does not fit the weight")
        source = self.round_input(plan, value)
        batch, y, x, shape = self._geometry(value.shape, source.matrix.rows, sizes)
        if operand is None or operand.shape == shape:
            other = layout.as_matrix(plan, operand, layer.axis, finish.operand) if operand else None
            return self._run(plan, source, (batch, y, x), shape, finish, other)
        plain = self._run(plan, source, (batch, y, x), shape, Finish(), None)
        return elementwise.apply(None, finish, plan, plain, operand)

    def _run(
        self,
        plan: Plan,
        source: Rounded,
        image: Any,
        shape: Any,
        finish: Finish,
        operand: Matrix | None,
    ) -> Value:
        batch, y, x = image
        target = layout.new_matrix(shape, self.layer.axis, finish.output)
        fields = {
            "input": source.matrix.fields(),
            "batch": batch,
            "channels": source.matrix.columns,
            "y": y.fields(),
            "x": x.fields(),
            "input_scales": source.scales.ref() if source.scales else (0, 0),
            "rescale": self._folded_rescale if finish is self._finish else self._rescale,
            "epilogue": finish.fields(target, operand),
        }
        self.add_step(plan, Job(source, batch, y, x, target, operand, fields))
        return target.value

    def _geometry(
        self, shape: torch.Size, rows: int, sizes: list[int] | None
    ) -> tuple[int, Axis, Axis, tuple[int, ...]]:
        geometry, columns = self.layer.geometry, len(self.weight)
        if self.layer.op == "linear":
            return 1, Axis(1, 1), Axis(rows, rows), (*shape[:-1], columns)
        axes = []
        for index, size in enumerate(shape[2:]):
            kernel = self.weight.shape[2 + index]
            stride, dilation, padding = (
                geometry.stride[index],
                geometry.dilation[index],
                geometry.padding[index],
            )
            output = (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
            axes.append(
                Axis(size, sizes[index] if sizes else output, kernel, stride, dilation, padding)
            )
            if output < 1:
                raise UnsupportedError("the input is smaller than the filter")
        y, x = (*axes, Axis(1, 1))[:2]
        return shape[0], y, x, (shape[0], columns, *(axis.output for axis in axes))

    def _rescale_tables(self, zero_points: torch.Tensor | None) -> tuple[Fields, Fields]:
        """Without the epilogue, and with it folded in if it can be."""
        layer = self.layer
        offset = -self.weight.flatten(1).sum(1, dtype=torch.int32)
        if zero_points is not None:
            offset = offset * zero_points.int()
        plain = {
            "offset": Table(offset, torch.int32),
            "scale": Table(layer.scale),
            "bias": Table(layer.bias),
        }
        is_shallow = self.weight[0].numel() <= rescale.LONGEST_SHALLOW_SUM
        folded = None
        if layer.input and self.may_fold(self._finish, is_shallow):
            folded = rescale.folded(self._finish, layer, offset, is_shallow)
        return plain, folded or plain
