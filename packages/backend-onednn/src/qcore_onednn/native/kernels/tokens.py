"""Between the caller's padded tensors and the packed rows of a program for tokens."""

import torch

from qcore_onednn.native import layout
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Value


def pack_floats(plan: Plan, base: int, rows: int, columns: int) -> Value:
    target = layout.new_matrix((1, rows, columns), -1, None)
    plan.add(
        "PackTokens",
        {"input": (base, 0), "output": target.fields(), "row_bytes": target.stride},
        tasks=plan.tasks_for(rows * columns / 4, rows),
        reads=[],
        writes=[target.by_rows()],
        shape=target.value.shape,
    )
    return target.value


def pack_indices(plan: Plan, base: int, rows: int, entries: int) -> Value:
    target = Value.new((1, rows), torch.int64)
    item = target.dtype.itemsize
    output = {"data": target.ref(), "stride": item}
    plan.add(
        "PackTokens",
        {"input": (base, 0), "output": output, "row_bytes": item, "entries": entries},
        tasks=1,
        reads=[],
        writes=[target.by_samples()],
        shape=target.shape,
    )
    return target


def unpack(plan: Plan, value: Value, base: int, only_first: bool) -> None:
    source = layout.as_matrix(plan, value, -1, None)
    sizes = {"row_bytes": 4 * source.columns, "only_first": only_first}
    plan.add(
        "UnpackTokens",
        {"input": source.fields(), "output": (base, 0), **sizes},
        tasks=plan.tasks_for(source.rows * source.columns / 4, source.rows),
        reads=[source.by_rows()],
        writes=[],
        shape=value.shape,
    )


def pool(plan: Plan, value: Value, base: int, divisor_base: int) -> None:
    """`divisor_base` is 0 for a plain sum."""
    source = layout.as_matrix(plan, value, -1, None)
    places = {"divisor": (divisor_base, 0), "output": (base, 0)}
    plan.add(
        "PoolTokens",
        {"input": source.fields(), "columns": source.columns, **places},
        tasks=plan.tasks_for(source.rows * source.columns / 8, source.columns),
        reads=[source.anywhere()],
        writes=[],
        shape=value.shape,
    )
