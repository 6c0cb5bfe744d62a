"""Concatenation, slices and shuffles. Each part is rescaled to the result's grid on the way."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from qcore.plugins import Grid, Operation, UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, views
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.nodes import op_of, shape_of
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


@dataclass
class _Joined:
    """A concatenation, at the start of a `buffer` that may have room for more parts."""

    buffer: Value
    parts: tuple[Value, ...] = ()
    grid: Grid | None = None


def final_size(node: fx.Node) -> int:
    """The channels of the longest concatenation that extends this one, as in a dense block."""
    sizes = (
        shape_of(each)[1]
        for each in node.all_input_nodes[0].users
        if op_of(each) == "cat"
        and each.args[: len(node.args)] == node.args
        and each.meta["reference"].options["dim"] == 1
        and len(shape_of(each)) > 1
    )
    return max(sizes, default=0)


def concatenate(operation: Operation, room: int) -> Callable[..., Value]:
    """`room` is the size to which later concatenations may extend it, in place."""
    output = operation.epilogue.output

    def plan_steps(plan: Plan, *values: Value) -> Value:
        rank = len(values[0].shape)
        dim = operation.options["dim"] % max(rank, 1)
        others = {(len(each.shape), each.shape[:dim], each.shape[dim + 1 :]) for each in values}
        if len(others) > 1 or not rank:
            raise UnsupportedError("the parts do not fit together")
        starts = [0, *itertools.accumulate(value.shape[dim] for value in values)]
        largest = max(values, key=lambda value: value.layout.numel())
        axis = layout.natural_axis(largest, output, *operation.inputs)

        def grid_of(first: int, end: int) -> Grid | None:
            span = slice(starts[first], starts[end])
            return select_channels(output, starts[-1], span) if dim == axis else output

        def continues(joined: _Joined) -> bool:
            count, fits = len(joined.parts), starts[-1] <= joined.buffer.shape[dim]
            is_prefix = fits and values[:count] == joined.parts
            return is_prefix and _are_equal(joined.grid, grid_of(0, count))

        earlier: list[_Joined] = plan.once((values[0], dim, axis, _Joined), list)
        if not (joined := next(filter(continues, earlier), None)):
            shape = list(values[0].shape)
            shape[dim] = max(starts[-1], room) if dim == axis == 1 else starts[-1]
            earlier.append(joined := _Joined(layout.new_matrix(shape, axis, output).value))
        buffer = joined.buffer
        for index in range(len(joined.parts), len(values)):
            value = values[index]
            part = buffer.viewed(buffer.layout.narrow(dim, starts[index], value.shape[dim]))
            _move(plan, value, operation.inputs[index], part, grid_of(index, index + 1), axis)
        joined.parts, joined.grid = values, output
        return buffer.viewed(buffer.layout.narrow(dim, 0, starts[-1]))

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
