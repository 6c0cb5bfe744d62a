"""Group norm and instance norm, in float. Their arguments are those of the ATen operators."""

from typing import Any

import torch

from qcore.plugins import UnsupportedError
from qcore_onednn._native import Statistic
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import reduce
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Access, Value


def group_norm(
    plan: Plan,
    value: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    _: bool = False,
) -> Value:
    source, batch = layout.as_matrix(plan, value, 1, None), value.shape[0]
    tables = {name: each for name, each in (("gains", weight), ("biases", bias)) if each}
    forms = {(each.dtype, each.shape, each.layout.is_contiguous()) for each in tables.values()}
    if groups < 1 or source.columns % groups or forms - {(torch.float32, value.shape[1:2], True)}:
        raise UnsupportedError("its groups or its parameters do not fit the channels")
    moments, parts = reduce.partial_results(plan, source, batch, Statistic.moments)
    target = layout.new_matrix(value.shape, 1, None)
    plan.add(
        "NormalizeGroups",
        {
            "input": source.fields(),
            "moments": moments.fields(),
            "output": target.fields(),
            "batch": batch,
            "rows": source.rows // batch,
            "columns": source.columns,
            "parts": parts,
            "groups": groups,
            "epsilon": float(eps),
            **{name: each.ref() for name, each in tables.items()},
        },
        tasks=plan.tasks_for(source.rows * source.columns / 6, source.rows),
        reads=[source.by_rows(), moments.value.by_samples()]
        + [Access(each.memory) for each in tables.values()],
        writes=[target.by_rows()],
        shape=value.shape,
        scratch_bytes=2 * 4 * (source.columns + plan.kernels.lanes),
    )
    return target.value


def instance_norm(
    plan: Plan, value: Value, weight: Value | None, bias: Value | None, *options: Any
) -> Value:
    """Without running statistics."""
    *_, eps, _uses_cudnn = options
    return group_norm(plan, value, value.shape[1], weight, bias, eps)
