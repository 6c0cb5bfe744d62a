"""Pooling, resizing and padding: all are tables of taps, one table per image axis."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from qcore.plugins import Operation, UnsupportedError
from qcore_onednn._native import Statistic
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, reduce, taps
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.kernels.taps import Taps
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Matrix, Value


def resample(operation: Operation) -> Callable[..., Value]:
    finish, (grid,) = Finish.after(operation.epilogue), operation.inputs

    def plan_step(plan: Plan, value: Value, **late_options: Any) -> Value:
        options, image = {**operation.options, **late_options}, value.shape[2:]
        if _pads_only_tokens(len(value.shape), options):
            image_first = value.viewed(value.layout.movedim(-1, 1))
            padded = plan_step(plan, image_first, pad=options["pad"][2:])
            return padded.viewed(padded.layout.movedim(1, -1))
        if "pad" in options and not any(options["pad"]) and finish == Finish(output=grid):
            return value
        if len(image) != 2 and (len(image), operation.op) != (1, "pad"):
            raise UnsupportedError("it is not a batch of images")
        tables = [
            _TAPS[operation.op](size, axis - len(image), **options)
            for axis, size in enumerate(image)
        ]
        source = layout.as_matrix(plan, value, 1, grid)
        if operation.op == "adaptive_avg_pool2d" and all(
            len(each.positions) == 1 for each in tables
        ):
            return sum_rows(plan, source, finish, averages=True)
        steps = [math.prod(image[1:]), 1][: len(image)]
        if tables[0].weights is not None or finish == Finish(output=grid):
            return add_step(plan, source, tables, steps, finish)
        picked = add_step(plan, source, tables, steps, Finish(output=grid))
        return elementwise.apply(grid, finish, plan, picked)

    return plan_step


def sum_rows(plan: Plan, source: Matrix, finish: Finish, averages: bool) -> Value:
    """Those of each sample, to an image of one pixel."""
    batch = source.value.shape[0]
    sums, parts = reduce.partial_results(plan, source, batch, Statistic.sum)
    table = Taps(np.arange(parts)[None], np.array(batch / source.rows if averages else 1.0))
    return add_step(plan, sums, [table, taps.adaptive_average(1, 1)], [1, 1], finish)


def covers_pad(rank: int, options: dict[str, Any]) -> bool:
    keeps_channels = len(options["pad"]) <= 2 * (rank - 2) or _pads_only_tokens(rank, options)
    return keeps_channels and rank <= 4 and not options.get("value", True)


def _pads_only_tokens(rank: int, options: dict[str, Any]) -> bool:
    """Whether it pads each axis between the first and the last, with a constant."""
    pad = options.get("pad", ())
    is_between = len(pad) == 2 * rank - 2 >= 4 and not any(pad[:2])
    return is_between and options["mode"] == "constant"


def add_step(
    plan: Plan, source: Matrix, tables: Sequence[Taps], steps: Sequence[int], finish: Finish
) -> Value:
    """`steps` gives, for each axis, the source's rows from one position to the next."""
    batch = source.value.shape[0]
    shape = batch, source.columns, *(len(table.positions) for table in tables)
    target = layout.new_matrix(shape, 1, finish.output)
    axes = [table.fields(step * source.stride) for table, step in zip(tables, steps, strict=True)]
    y, x = [Taps.picking(np.zeros(1, int)).fields(0), *axes][-2:]
    reads_per_output = math.prod(table.positions.shape[1] for table in tables)
    plan.add(
        "Resample",
        {
            "input": source.fields(),
            "batch": batch,
            "sample_stride": source.rows // batch * source.stride,
            "columns": source.columns,
            "y": y,
            "x": x,
            "epilogue": finish.fields(target),
        },
        tasks=plan.tasks_for(target.rows * target.columns * reads_per_output / 16, target.rows),
        reads=[source.value.by_samples()],
        writes=[target.by_rows()],
        shape=shape,
    )
    return target.value


# In what follows, `axis` is -1 for the last axis, and the options have their ATen names.


def _of(option: Sequence[int], axis: int) -> int:
    return option[axis] if len(option) > 1 else option[0]


def _window(size: int, axis: int, **options: Any) -> taps.Array:
    kernel = options["kernel_size"]
    per_axis = kernel, options["stride"] or kernel, options["padding"], options.get("dilation", [1])
    kernel, stride, padding, dilation = (_of(option, axis) for option in per_axis)
    return taps.window(size, kernel, stride, padding, dilation, options["ceil_mode"])


def _max_pool(size: int, axis: int, **options: Any) -> Taps:
    return taps.maximum(size, _window(size, axis, **options))


def _avg_pool(size: int, axis: int, **options: Any) -> Taps:
    counted_padding = _of(options["padding"], axis) * options["count_include_pad"]
    table = taps.average(size, _window(size, axis, **options), counted_padding)
    if divisor := options["divisor_override"]:
        table.weights = np.array(1 / divisor if axis == -1 else 1.0)
    return table


def _adaptive_avg_pool(size: int, axis: int, output_size: Sequence[int]) -> Taps:
    if _of(output_size, axis) < 1:
        raise UnsupportedError("the output is empty")
    return taps.adaptive_average(size, _of(output_size, axis))


def _upsample(size: int, axis: int, output_size: Any, scale_factors: Any, **corners: bool) -> Taps:
    def resize(ramp: torch.Tensor) -> torch.Tensor:
        sizes = output_size and [output_size[axis], 1]
        factors = scale_factors and [scale_factors[axis], 1.0]
        mode = "bilinear" if corners else "nearest"
        return functional.interpolate(ramp, sizes, factors, mode, corners.get("align_corners"))

    return taps.traced(size, resize, blends=bool(corners))


def _pad(size: int, axis: int, pad: Sequence[int], mode: str, value: float | None) -> Taps:
    before, after = [*pad, 0, 0][-2 * axis - 2 : -2 * axis]
    return taps.traced(
        size, lambda ramp: functional.pad(ramp, (0, 0, before, after), mode), blends=False
    )


_TAPS: dict[str, Callable[..., Taps]] = {
    "max_pool2d": _max_pool,
    "avg_pool2d": _avg_pool,
    "adaptive_avg_pool2d": _adaptive_avg_pool,
    "upsample_nearest2d": _upsample,
    "upsample_bilinear2d": _upsample,
    "pad": _pad,
}
OPS = frozenset(_TAPS)
