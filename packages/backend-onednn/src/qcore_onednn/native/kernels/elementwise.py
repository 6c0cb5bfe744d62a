"""Activations, arithmetic and batch norm outside a layer."""

import dataclasses
import functools
from collections.abc import Callable

import torch

from qcore.plugins import Grid, Operation, Stage, UnsupportedError, batch_norm_as_affine
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import views
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Fields, Table
from qcore_onednn.native.values import Matrix, Value


def activation(operation: Operation) -> Callable[..., Value]:
    epilogue = operation.epilogue
    stages = Stage(operation.op, operation.options), *epilogue.stages
    return functools.partial(apply, operation.inputs[0], Finish.of(stages, (), epilogue.output))


def arithmetic(operation: Operation) -> Callable[..., Value]:
    epilogue, (first, second) = operation.epilogue, operation.inputs
    finish = Finish.of((Stage(operation.op), *epilogue.stages), [second], epilogue.output)
    swapped = dataclasses.replace(finish, operand=first)

    def plan_step(plan: Plan, a: Value, b: Value) -> Value:
        if (len(a.shape), a.layout.numel()) < (len(b.shape), b.layout.numel()):
            return apply(second, swapped, plan, b, a)
        return apply(first, finish, plan, a, b)

    return plan_step


def subtract(plan: Plan, first: Value, second: Value, alpha: float) -> Value:
    if first.shape != second.shape:
        raise UnsupportedError("the operands broadcast")
    axis = layout.natural_axis(first)
    operand, source = (layout.as_matrix(plan, each, axis, None) for each in (first, second))
    negated = {"scale": Table(torch.full((source.columns,), -alpha, device="cpu"))}
    target = layout.new_matrix(first.shape, axis, None)
    return add_map(plan, source, Finish(arithmetic="add"), target, negated, operand)


def batch_norm(operation: Operation) -> Callable[..., Value]:
    if "running_var" not in operation.options or operation.options["training"]:
        raise UnsupportedError("its statistics are not constant")
    factor, shift = batch_norm_as_affine(dict(operation.options))
    affine, finish = (
        {"scale": Table(factor), "bias": Table(shift)},
        Finish.after(operation.epilogue),
    )

    def plan_step(plan: Plan, value: Value) -> Value:
        source = layout.as_matrix(plan, value, 1, operation.inputs[0])
        if not source.columns == len(factor) == len(shift):
            raise UnsupportedError("the channels do not match")
        return add_map(
            plan, source, finish, layout.new_matrix(value.shape, 1, finish.output), affine
        )

    return plan_step


def apply(
    grid: Grid | None, finish: Finish, plan: Plan, value: Value, operand: Value | None = None
) -> Value:
    """Run `finish` on a value, with torch's broadcasting."""
    axis = (
        -1 if plan.token_rows else layout.natural_axis(value, grid, finish.operand, finish.output)
    )
    if operand is None:
        target = layout.new_matrix(value.shape, axis, finish.output)
        return add_map(plan, layout.as_matrix(plan, value, axis, grid), finish, target)

    if len(operand.shape) != len(value.shape) and finish.operand and len(finish.operand.scale) > 1:
        raise UnsupportedError("broadcasting moves the axis of the operand's scales")
    shape = _broadcast(value.shape, operand.shape)
    source = layout.as_matrix(plan, views.view(torch.Tensor.expand, plan, value, shape), axis, grid)
    # A gate: one row per sample, shared by all of its pixels.
    is_gate = axis == 1 and operand.shape == (*shape[:2], *[1] * (len(shape) - 2))
    spread = operand if is_gate else views.view(torch.Tensor.expand, plan, operand, shape)
    # Such as position embeddings: the same for every sample.
    if not is_gate and len(shape) > 2 and axis % len(shape) and not spread.layout.stride(0):
        spread = spread.viewed(spread.layout[:1])
    other = layout.as_matrix(plan, spread, axis, finish.operand)
    sharing = {"sample_rows": source.rows // shape[0], "operand_per_sample": is_gate}
    sharing = sharing if other.rows != source.rows else {}
    return add_map(
        plan, source, finish, layout.new_matrix(shape, axis, finish.output), sharing, other
    )


def add_map(
    plan: Plan,
    source: Matrix,
    finish: Finish,
    target: Matrix,
    options: Fields | None = None,
    operand: Matrix | None = None,
) -> Value:
    sizes = {"rows": source.rows, "columns": source.columns}
    reads = [source.by_rows()]
    if operand:
        reads.append(
            operand.by_rows() if operand.rows == source.rows else operand.value.by_samples()
        )
    plan.add(
        "Map",
        {
            "input": source.fields(),
            "epilogue": finish.fields(target, operand),
            **sizes,
            **(options or {}),
        },
        tasks=plan.tasks_for(source.rows * source.columns / 3, source.rows),
        reads=reads,
        writes=[target.by_rows()],
        shape=target.value.shape,
        in_place=source.room_for(target),
    )
    return target.value


def _broadcast(first: torch.Size, second: torch.Size) -> tuple[int, ...]:
    if len(second) > len(first):
        raise UnsupportedError("the operand has more axes")
    return tuple(map(max, first, (1,) * (len(first) - len(second)) + second))
