"""Sizes and views, which take no step unless the strides call for a copy."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from qcore.plugins import UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.nodes import dtype_of
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Value

_aten = torch.ops.aten
VIEWS = {
    *(_aten.permute.default, _aten.transpose.int, _aten.t.default, _aten.select.int),
    *(_aten.unsqueeze.default, _aten.squeeze.dim, _aten.squeeze.dims, _aten.expand.default),
}


def kernel_for(node: fx.Node) -> Callable[..., Value] | None:
    if node.op == "call_method":
        is_float = dtype_of(node) == torch.float32
        return _contiguous if node.target == "contiguous" and is_float else None
    if node.target is _aten.reshape.default:
        return reshape
    return functools.partial(view, node.target) if node.target in VIEWS else None


def compute_size(function: Any, plan: Plan, *args: Any) -> Any:
    if isinstance(args[0], Value):
        return args[0].shape[args[1]]
    return function(*args)


def view(function: Any, plan: Plan, value: Value, *args: Any, **kwargs: Any) -> Value:
    try:
        return value.viewed(function(value.layout, *args, **kwargs))
    except (RuntimeError, IndexError) as error:
        raise UnsupportedError(str(error)) from error


def reshape(plan: Plan, value: Value, shape: list[int]) -> Value:
    try:
        return value.viewed(value.layout.view(shape))
    except (RuntimeError, ValueError):
        return view(torch.Tensor.view, plan, layout.copied(plan, value), shape)


def _contiguous(plan: Plan, value: Value) -> Value:
    return value if value.layout.is_contiguous() else layout.copied(plan, value)
