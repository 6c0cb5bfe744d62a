"""Concatenation, slices and shuffles. Each part is rescaled to the result's grid on the way."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from qcore.plugins import Grid, Operation, UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, views
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import select_channels, sizes_table
from qcore_onednn.native.values import Value


class Gather:
    """Picks channels, with their values as they are stored."""

    def __init__(self, indices: torch.Tensor, shuffled_groups: int = 0) -> None:
        self._count = len(indices)
        self._fields = {
            "indices": sizes_table(indices.tolist()),
            "shuffled_groups": shuffled_groups,
        }

    def __call__(self, plan: Plan, value: Value, grid: Grid | None) -> Value:
        source = layout.as_matrix(plan, value, 1, grid)
        result = Value.new((value.shape[0], self._count, *value.shape[2:]), value.dtype, 1)
        target = result.as_matrix(1)
        assert target
        sizes = {"rows": target.rows, "columns": target.columns}
        plan.add(
            "Gather",
            {"input": source.fields(), "output": target.fields(), **self._fields, **sizes},
            tasks=plan.tasks_for(target.rows * target.columns, target.rows),
            reads=[source.by_rows()],
            writes=[target.by_rows()],
            shape=result.shape,
        )
        return result


def concatenate(operation: Operation) -> Callable[..., Value]:
    output = operation.epilogue.output

    def plan_steps(plan: Plan, *values: Value) -> Value:
        rank = len(values[0].shape)
        dim = operation.options["dim"] % max(rank, 1)
        others = {(len(each.shape), each.shape[:dim], each.shape[dim + 1 :]) for each in values}
        if len(others) > 1 or not rank:
            raise UnsupportedError("the parts do not fit together")
        sizes = [value.shape[dim] for value in values]
        shape = *values[0].shape[:dim], sum(sizes), *values[0].shape[dim + 1 :]
        largest = max(values, key=lambda value: value.layout.numel())
        axis = layout.natural_axis(largest, output, *operation.inputs)
        result = layout.new_matrix(shape, axis, output).value
        for index, (value, grid) in enumerate(zip(values, operation.inputs, strict=True)):
            start = sum(sizes[:index])
            part = result.viewed(result.layout.narrow(dim, start, sizes[index]))
            own = (
                select_channels(output, shape[dim], slice(start, start + sizes[index]))
                if dim == axis
                else output
            )
            _move(plan, value, grid, part, own, axis)
        return result

    return plan_steps


def slice_of(operation: Operation) -> Callable[..., Value]:
    (grid,), output = operation.inputs, operation.epilogue.output

    def plan_step(plan: Plan, value: Value, **late_options: Any) -> Value:
        options = {**operation.options, **late_options}
        part = views.view(functools.partial(torch.ops.aten.slice.Tensor, **options), plan, value)
        own, dim = grid, options["dim"] % len(value.shape)
        if grid and grid.axis == dim:
            indices = slice(options["start"], options["end"], options["step"])
            own = select_channels(grid, value.shape[dim], indices)
        return _rescaled(plan, part, own, output)

    return plan_step


def shuffle(operation: Operation) -> Callable[..., Value]:
    (grid,), groups = operation.inputs, operation.options["groups"]

    def plan_steps(plan: Plan, value: Value) -> Value:
        if len(value.shape) < 3 or groups < 1 or value.shape[1] % groups:
            raise UnsupportedError("the channels do not divide into the groups")
        indices = torch.arange(value.shape[1], device="cpu").view(groups, -1).t().flatten()
        shuffled = Gather(indices, groups)(plan, value, grid)
        return _rescaled(
            plan, shuffled, select_channels(grid, len(indices), indices), operation.epilogue.output
        )

    return plan_steps


def _rescaled(plan: Plan, value: Value, grid: Grid | None, output: Grid | None) -> Value:
    if _are_equal(grid, output) or 0 in value.shape:
        return value
    return elementwise.apply(grid, Finish(output=output), plan, value)


def _move(
    plan: Plan, value: Value, grid: Grid | None, part: Value, output: Grid | None, axis: int
) -> None:
    if target := part.as_matrix(axis, output):
        elementwise.add_map(
            plan, layout.as_matrix(plan, value, axis, grid), Finish(output=output), target
        )
        return
    rescaled = _rescaled(plan, value, grid, output)
    if rescaled.dtype != part.dtype:
        raise UnsupportedError("the parts differ in dtype")
    layout.copy(plan, rescaled, part)


def _are_equal(first: Grid | None, second: Grid | None) -> bool:
    if first is None or second is None:
        return first is second
    same_steps = torch.equal(first.scale, second.scale) and torch.equal(
        first.zero_point, second.zero_point
    )
    return same_steps and first.axis == second.axis
