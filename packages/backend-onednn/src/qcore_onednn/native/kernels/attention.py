"""Scaled dot-product attention, with padding, causal and additive masks."""

import math
from collections.abc import Callable
from typing import Any

import torch

from qcore.plugins import Operation, UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import views
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.tables import Fields
from qcore_onednn.native.values import Value

# Beyond this, int16 would be too coarse for the weights of a row.
MOST_KEYS = 2**14
_MOST_QUERIES_AT_ONCE = 8  # kQueries in csrc/kernels/softmax.h


def attention(operation: Operation) -> Callable[..., Value]:
    def plan_step(plan: Plan, query: Value, key: Value, value: Value, **late: Any) -> Value:
        options = {**operation.options, **late}
        if options["dropout_p"] or not len(query.shape) == len(key.shape) == len(value.shape):
            raise UnsupportedError("it has dropout, or operands of different ranks")
        operands = {"query": query, "key": key, "value": value}
        samples = query.shape[:-3]
        if len(query.shape) < 3 or any(each.shape[:-3] != samples for each in (key, value)):
            raise UnsupportedError("it has no heads, or its samples broadcast")
        if (mask := _mask(plan, options, (*query.shape[:-1], key.shape[-2]))) is not None:
            operands["mask"] = mask
        if len(samples) == 1:
            return _add_step(plan, operands, options)
        joined = {
            name: views.reshape(plan, each, [-1, *each.shape[-3:]])
            for name, each in operands.items()
        }
        result = _add_step(plan, joined, options)
        return views.reshape(plan, result, [*samples, *result.shape[1:]])

    return plan_step


def _add_step(plan: Plan, inputs: dict[str, Value], options: dict[str, Any]) -> Value:
    query, key, value = inputs["query"], inputs["key"], inputs["value"]
    batch, heads, queries, width = query.shape
    key_heads, keys, value_width = value.shape[1:]
    shares_heads = heads == key_heads or (options["enable_gqa"] and heads % key_heads == 0)
    fits = key.shape == (batch, key_heads, keys, width)
    if not (fits and shares_heads and (plan.token_rows or keys <= MOST_KEYS)):
        raise UnsupportedError("the queries, keys and values do not fit together")
    if {query.dtype, key.dtype, value.dtype} != {torch.float32}:
        raise UnsupportedError("it is not in float32")
    inputs = {name: _with_dense_rows(plan, each) for name, each in inputs.items()}
    # Tokens outermost, as the projection that follows wants them.
    tokens = Value.new((batch, queries, heads, value_width), torch.float32)
    result = tokens.viewed(tokens.layout.transpose(1, 2))

    multiply_adds = batch * heads * queries * keys * (width + value_width)
    tasks = plan.tasks_for(multiply_adds / 16, batch * heads * queries)
    query_parts = min(tasks // math.gcd(tasks, batch * heads), math.ceil(queries / 32))
    plan.add(
        "Attention",
        {name: _heads(each) for name, each in (inputs | {"output": result}).items()}
        | {
            "mask_is_bool": "mask" in inputs and inputs["mask"].dtype == torch.bool,
            "is_causal": options["is_causal"],
            "batch": batch,
            "heads": heads,
            "heads_per_key": heads // key_heads,
            "queries": queries,
            "keys": keys,
            "width": width,
            "value_width": value_width,
            "scale": float(width**-0.5 if options["scale"] is None else options["scale"]),
            "query_parts": query_parts,
        },
        tasks=min(tasks, batch * heads * query_parts),
        reads=[each.by_samples() for each in inputs.values()],
        writes=[result.by_samples()],
        shape=(batch, heads, queries, keys, width),
        scratch_bytes=_scratch_bytes(queries, keys, width + value_width, plan.kernels.lanes),
        multiply_adds=multiply_adds,
    )
    return result


def _scratch_bytes(queries: int, keys: int, widths: int, lanes: int) -> int:
    """At least what `Attender` lays out. Each size is rounded up by less than `spare`."""
    spare = 4 * lanes
    queries, keys, widths = queries + spare, keys + spare, widths + spare
    packed = 2 * (queries + keys) * widths
    tiles = 4 * _MOST_QUERIES_AT_ONCE * 3 * keys
    steps_and_masks = 12 * (queries + keys)
    return packed + tiles + steps_and_masks


def _mask(plan: Plan, options: dict[str, Any], shape: tuple[int, ...]) -> Value | None:
    mask = options["attn_mask"]
    if mask is None:
        return None
    mask = Value.constant(mask) if isinstance(mask, torch.Tensor) else mask
    if mask.dtype not in (torch.bool, torch.float32) or options["is_causal"]:
        raise UnsupportedError("torch refuses this mask")
    return views.view(torch.Tensor.expand, plan, mask, shape)


def _with_dense_rows(plan: Plan, value: Value) -> Value:
    is_dense = value.shape[-1] == 1 or value.layout.stride(-1) == 1
    return value if is_dense else layout.copied_once(plan, value, -1)


def _heads(value: Value) -> Fields:
    names, item = ("sample_stride", "head_stride", "row_stride"), value.dtype.itemsize
    strides = {name: step * item for name, step in zip(names, value.layout.stride(), strict=False)}
    return {"data": value.ref(), **strides}
