"""Bring a value into the layout that a kernel needs, copying it only if its strides do not fit."""

import math
from collections.abc import Sequence

import torch

from qcore.plugins import Grid, UnsupportedError
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import sizes_table
from qcore_onednn.native.values import Access, Matrix, Value


def _stored_dtype(grid: Grid | None) -> torch.dtype:
    return torch.uint8 if grid else torch.float32


def new_matrix(shape: Sequence[int], axis: int, grid: Grid | None) -> Matrix:
    _check_axis(grid, axis, len(shape))
    matrix = Value.new(shape, _stored_dtype(grid), axis).as_matrix(axis, grid)
    assert matrix
    return matrix


def as_matrix(
    plan: Plan, value: Value, axis: int, grid: Grid | None, packed: bool = False
) -> Matrix:
    """`packed` asks for no gaps between the rows."""
    if value.dtype != _stored_dtype(grid) or not value.shape:
        raise UnsupportedError(f"a {value.dtype} tensor of shape {value.shape} is unexpected here")
    _check_axis(grid, axis, len(value.shape))
    matrix = value.as_matrix(axis, grid)
    if not matrix and not packed:
        matrix = copied_once(plan, value, axis).as_matrix(axis, grid)
    if not matrix or (packed and not matrix.is_packed):
        matrix = plan.once((value, axis), lambda: copied(plan, value, axis)).as_matrix(axis, grid)
    assert matrix
    return matrix


def natural_axis(value: Value, *grids: Grid | None) -> int:
    """The axis to treat as columns, for an op that does not care."""
    for grid in grids:
        if grid and grid.axis is not None and len(grid.scale) > 1:
            return grid.axis
    axes = range(len(value.shape))
    return min(
        axes, key=lambda each: (value.shape[each] == 1, value.layout.stride(each)), default=0
    )


def copied_once(plan: Plan, value: Value, axis: int) -> Value:
    """With `axis` dense. What the value repeats along other axes stays a repetition."""
    kept = [slice(None if step else 1) for step in value.layout.stride()]
    kept[axis] = slice(None)
    distinct = value.layout[tuple(kept)]
    key = value.memory, axis, distinct.shape, distinct.stride(), distinct.storage_offset()
    dense = plan.once(key, lambda: copied(plan, value.viewed(distinct), axis))
    return dense.viewed(dense.layout.expand(value.shape))


def copied(plan: Plan, value: Value, axis: int = -1) -> Value:
    target = Value.new(value.shape, value.dtype, axis)
    copy(plan, value, target)
    return target


def copy(plan: Plan, source: Value, target: Value) -> None:
    item = source.dtype.itemsize
    axes = _merged_axes(source, target)
    count = math.prod(source.shape)
    addresses = {"input": source.ref(), "output": target.ref()}
    if item == 4 and (sizes := _as_transpose(axes)):
        kind, fields = "Transpose", dict(zip(("rows", "columns", "batch"), sizes, strict=True))
    else:
        run = axes.pop(0)[0] if axes and axes[0][1:] == [1, 1] else 1
        lengths, reads, writes = zip(*(axes or [[1, 0, 0]]), strict=True)
        kind, fields = (
            "Copy",
            {
                "run": run * item,
                "axes": len(lengths),
                "sizes": sizes_table(list(lengths)),
                "input_strides": sizes_table([step * item for step in reads]),
                "output_strides": sizes_table([step * item for step in writes]),
            },
        )
    plan.add(
        kind,
        fields | addresses,
        tasks=plan.tasks_for(count / 2, count),
        reads=[Access(source.memory)],
        writes=[Access(target.memory)],
        shape=source.shape,
    )


def _merged_axes(source: Value, target: Value) -> list[list[int]]:
    """[size, source stride, target stride] from the target's innermost axis outwards."""
    axes = zip(source.shape, source.layout.stride(), target.layout.stride(), strict=True)
    merged: list[list[int]] = []
    for size, read, write in sorted(
        (axis for axis in axes if axis[0] > 1), key=lambda axis: axis[2]
    ):
        if merged and [read, write] == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1][0] *= size
        else:
            merged.append([size, read, write])
    return merged


def _as_transpose(axes: list[list[int]]) -> tuple[int, int, int] | None:
    """The rows, columns and number of dense matrices, if the copy transposes such."""
    if len(axes) not in (2, 3):
        return None
    rows, columns, batch = axes[0][0], axes[1][0], axes[2][0] if len(axes) == 3 else 1
    expected = [[rows, columns, 1], [columns, 1, rows], [batch, rows * columns, rows * columns]]
    return (rows, columns, batch) if axes == expected[: len(axes)] else None


def _check_axis(grid: Grid | None, axis: int, rank: int) -> None:
    if not -rank <= axis < rank:
        raise UnsupportedError(f"a tensor of rank {rank} has no axis {axis}")
    if grid and len(grid.scale) > 1 and grid.axis != axis % rank:
        raise UnsupportedError("the scales do not run along the channels")
