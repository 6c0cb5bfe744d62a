"""A transposed convolution, as a plain one that gives each pixel's sub-pixels as channels."""

import dataclasses
import math

import numpy as np
import torch

from qcore.plugins import Epilogue, Geometry, Layer, UnsupportedError
from qcore_onednn import _native
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, resample
from qcore_onednn.native.kernels.conv import Conv
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.kernels.taps import Taps
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import select_channels
from qcore_onednn.native.values import Value


class TransposedConv:
    def __init__(self, layer: Layer, isa: _native.Kernels) -> None:
        self._layer, self._finish = layer, Finish.after(layer.epilogue)
        weight = layer.geometry.phase_filters(layer.weight).transpose(0, 1).flatten(0, 1)
        columns = len(layer.weight)
        sources = torch.arange(len(weight)) % columns
        # An operand lines up only with the finished image.
        epilogue = Epilogue() if layer.epilogue.operands else layer.epilogue
        ones = (1,) * (weight.dim() - 2)
        plain = dataclasses.replace(
            layer,
            weight=weight,
            scale=layer.scale[sources],
            bias=layer.bias[sources],
            geometry=Geometry(ones, tuple(taps - 1 for taps in weight.shape[2:]), ones),
            epilogue=dataclasses.replace(
                epilogue, output=select_channels(epilogue.output, columns, sources)
            ),
        )
        is_pointwise = layer.granularity == "row" and not any(layer.geometry.output_padding)
        self._conv, self._grid = (
            Conv(plain, isa, "row" if is_pointwise else "sample"),
            epilogue.output,
        )

    def __call__(self, plan: Plan, value: Value, operand: Value | None = None) -> Value:
        geometry, weight = self._layer.geometry, self._layer.weight
        if len(value.shape) != weight.dim():
            raise UnsupportedError("the input does not fit the weight")
        positions = [
            np.arange(pad, (size - 1) * stride + (kernel - 1) * dilation + 1 + extra - pad)
            for size, kernel, stride, dilation, pad, extra in zip(
                value.shape[2:],
                weight.shape[2:],
                geometry.stride,
                geometry.dilation,
                geometry.padding,
                geometry.output_padding,
                strict=True,
            )
        ]
        if not all(map(len, positions)):
            raise UnsupportedError("the output is empty")
        sizes = [
            int(each[-1]) // stride + 1
            for each, stride in zip(positions, geometry.stride, strict=True)
        ]
        blocks = self._conv(plan, value, sizes=sizes)

        # In units of one output pixel's channels.
        pixel = math.prod(geometry.stride)
        taps = [
            Taps.picking(
                each // stride * pixel * math.prod(sizes[index + 1 :])
                + each % stride * math.prod(geometry.stride[index + 1 :])
            )
            for index, (each, stride) in enumerate(zip(positions, geometry.stride, strict=True))
        ]
        pixels = blocks.layout.movedim(1, -1).view(value.shape[0], -1, len(weight)).movedim(-1, 1)
        source = layout.as_matrix(plan, blocks.viewed(pixels), 1, self._grid)
        image = resample.add_step(plan, source, taps, [1] * len(taps), Finish(output=self._grid))
        return elementwise.apply(None, self._finish, plan, image, operand) if operand else image
