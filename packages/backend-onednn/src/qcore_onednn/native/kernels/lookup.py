"""Embedding lookup in an int8 table, which is read where it lies."""

import functools
from collections.abc import Callable

import torch

from qcore.plugins import Lookup, UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Table
from qcore_onednn.native.values import Value


def look_up(table: Lookup) -> Callable[[Plan, Value], Value]:
    multiplier = 0 if table.multiplier is None else Table(table.multiplier)
    return functools.partial(_add_step, table, multiplier)


def _add_step(table: Lookup, multiplier: int, plan: Plan, indices: Value) -> Value:
    if indices.dtype != torch.int64 or not indices.shape:
        raise UnsupportedError("the indices are not an array of int64")
    source = indices.as_matrix(-1) or layout.copied(plan, indices).as_matrix(-1)
    assert source
    entries, columns = table.values.shape
    target = layout.new_matrix((*indices.shape, columns), -1, None)
    plan.add(
        "Lookup",
        {
            "indices": source.fields(),
            "indices_per_row": source.columns,
            "values": table.values.data_ptr(),
            "scales": table.scale.data_ptr(),
            "multiplier": multiplier,
            "entries": entries,
            "rows": target.rows,
            "columns": columns,
            "output": target.fields(),
        },
        tasks=plan.tasks_for(target.rows * (columns / 8 + 100), target.rows),
        reads=[source.anywhere()],
        writes=[target.by_rows()],
        shape=target.value.shape,
    )
    return target.value
