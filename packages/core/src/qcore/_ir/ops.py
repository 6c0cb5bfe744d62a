"""The operators that qcore knows by name. To add one, add a row to `OPS`."""

import enum
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch


class Kind(enum.Enum):
    LAYER = "multiplies by a weight"
    ACTIVATION = "maps each element by itself"
    ARITHMETIC = "combines two tensors element by element"
    AVERAGE = "averages over positions"
    SELECT = "picks values within each channel, so it shares its input's scale"
    CHANNELS = "rearranges or rescales channels"
    RESHAPE = "changes only the shape"
    TABLE = "looks up rows of a weight"
    FLOAT = "has no int8 form"


@dataclass(frozen=True)
class Op:
    name: str
    kind: Kind
    target: str
    domain: tuple[float, float] = (-math.inf, math.inf)
    """Outside this interval the result is flat, so an input scale need not cover more."""


def _op(name: str, kind: Kind, target: str = "", **fields: Any) -> Op:
    return Op(name, kind, f"aten.{target or name + '.default'}", **fields)


OPS = {
    op.name: op
    for op in (
        _op("linear", Kind.LAYER),
        _op("conv1d", Kind.LAYER),
        _op("conv2d", Kind.LAYER),
        _op("conv3d", Kind.LAYER),
        _op("conv_transpose1d", Kind.LAYER),
        _op("conv_transpose2d", Kind.LAYER, "conv_transpose2d.input"),
        _op("conv_transpose3d", Kind.LAYER, "conv_transpose3d.input"),
        _op("relu", Kind.ACTIVATION, domain=(0, math.inf)),
        _op("relu6", Kind.ACTIVATION, domain=(0, 6)),
        _op("hardtanh", Kind.ACTIVATION),
        _op("leaky_relu", Kind.ACTIVATION),
        _op("tanh", Kind.ACTIVATION, domain=(-4, 4)),
        _op("sigmoid", Kind.ACTIVATION, domain=(-10, 8)),
        _op("hardsigmoid", Kind.ACTIVATION, domain=(-3, 3)),
        _op("hardswish", Kind.ACTIVATION, domain=(-3, math.inf)),
        _op("silu", Kind.ACTIVATION, domain=(-9, math.inf)),
        _op("gelu", Kind.ACTIVATION, domain=(-4, math.inf)),
        _op("add", Kind.ARITHMETIC, "add.Tensor"),
        _op("mul", Kind.ARITHMETIC, "mul.Tensor"),
        _op("avg_pool2d", Kind.AVERAGE),
        _op("adaptive_avg_pool2d", Kind.AVERAGE),
        _op("upsample_bilinear2d", Kind.AVERAGE, "upsample_bilinear2d.vec"),
        _op("max_pool2d", Kind.SELECT),
        _op("upsample_nearest2d", Kind.SELECT, "upsample_nearest2d.vec"),
        _op("pad", Kind.SELECT),
        _op("cat", Kind.CHANNELS),
        _op("slice", Kind.CHANNELS, "slice.Tensor"),
        _op("channel_shuffle", Kind.CHANNELS),
        _op("batch_norm", Kind.CHANNELS),
        _op("reshape", Kind.RESHAPE),
        _op("permute", Kind.RESHAPE),
        _op("transpose", Kind.RESHAPE, "transpose.int"),
        _op("unsqueeze", Kind.RESHAPE),
        _op("squeeze", Kind.RESHAPE, "squeeze.dim"),
        _op("embedding", Kind.TABLE),
        _op("layer_norm", Kind.FLOAT),
        _op("rms_norm", Kind.FLOAT),
        _op("attention", Kind.FLOAT, "scaled_dot_product_attention.default"),
    )
}
OP_OF_TARGET = {op.target: op for op in OPS.values()}


def names_of(*kinds: Kind) -> frozenset[str]:
    return frozenset(op.name for op in OPS.values() if op.kind in kinds)


# What export emits for arithmetic on sizes, and for picking one of several results.
_OPERATORS = "add sub mul floordiv truediv mod pow neg eq ne lt le gt ge and_ or_ getitem"
PYTHON_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"python.{function.__name__}": function
    for function in (
        *(getattr(operator, name) for name in _OPERATORS.split()),
        *(math.ceil, math.floor, math.trunc, round),
        *(torch.sym_float, torch.sym_int, torch.sym_max, torch.sym_min, torch.sym_not),
        torch.sym_sum,
    )
}


@functools.cache
def function_of(target: str) -> Any:
    if target in PYTHON_FUNCTIONS:
        return PYTHON_FUNCTIONS[target]
    _, packet, overload = target.split(".")
    return getattr(getattr(torch.ops.aten, packet), overload)


# These can return an input, or views of their inputs, though their schemas do not say so.
_SECRET_VIEWS = {torch.ops.aten.type_as, torch.ops.aten.einsum, torch.ops.aten.meshgrid}


def may_alias(function: Any) -> bool:
    """Whether the result of a graph's function can share memory with an argument."""
    return getattr(function, "is_view", True) or function.overloadpacket in _SECRET_VIEWS


@functools.cache
def parameters_of(target: str) -> dict[str, torch.Argument]:
    """An ATen operator's parameters in order. The one that ATen calls `self` is `input`."""
    arguments = function_of(target)._schema.arguments
    return {"input" if each.name == "self" else each.name: each for each in arguments}


def bind(target: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Name every argument of a call and fill in the defaults."""
    if target in PYTHON_FUNCTIONS:
        return {str(position): value for position, value in enumerate(args)}
    parameters = parameters_of(target)
    given = dict(zip(parameters, args, strict=False)) | kwargs
    return {name: given.get(name, each.default_value) for name, each in parameters.items()}


def unbind(target: str, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inverse of `bind`."""
    if target in PYTHON_FUNCTIONS:
        return tuple(arguments.values()), {}
    parameters = parameters_of(target).items()
    return (
        tuple(arguments[name] for name, each in parameters if not each.kwarg_only),
        {name: arguments[name] for name, each in parameters if each.kwarg_only},
    )


def call(target: str, arguments: Mapping[str, Any]) -> Any:
    args, kwargs = unbind(target, arguments)
    return function_of(target)(*args, **kwargs)
