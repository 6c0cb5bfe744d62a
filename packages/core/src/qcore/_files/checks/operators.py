"""A node calls an allowed operator, with arguments of the names and types that it takes."""

import enum
from typing import Any

import torch

from qcore._files.errors import require
from qcore._ir import ops
from qcore._ir.allowed import is_allowed
from qcore._ir.graph import INPUT, Node, leaves
from qcore._weights.quantized import QuantizedWeight


class _Sort(enum.Enum):
    TENSOR = "a tensor"
    TENSORS = "several tensors"
    NUMBER = "a number"
    NOTHING = "nothing"


# Keyed by the kinds of ATen's types.
_NUMBER_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("BoolType", "SymBoolType"), (bool,)),
    **dict.fromkeys(("IntType", "SymIntType"), (int,)),
    **dict.fromkeys(("FloatType", "SymFloatType"), (int, float)),
    "NumberType": (bool, int, float),
}
_OTHER_TYPES: dict[str, type] = {
    "StringType": str,
    "ScalarTypeType": torch.dtype,
    "LayoutType": torch.layout,
    "MemoryFormatType": torch.memory_format,
    "DeviceObjType": torch.device,
}


def check_call(node: Node) -> None:
    """`node.args` lacks the arguments that are at their default."""
    target = node.target
    sort = _result_sort(target) if is_allowed(target) else None
    require(sort, f"the operator {target!r} is not allowed")
    require((node.dtype is not None) == (sort is _Sort.TENSOR), "its dtype misstates its result")
    if target in ops.PYTHON_FUNCTIONS:
        _check_python_arguments(node)
        return
    parameters = ops.parameters_of(target)
    for name in node.args:
        require(name in parameters, f"{target} takes no argument {name!r}")
    for name, parameter in parameters.items():
        if name in node.args:
            value = node.args[name]
            fits = _fits(value, parameter.real_type)  # type: ignore[attr-defined]
            fits = fits or _is_wrapped_number(value, target, parameter)
            require(fits, f"the argument {name!r} of {target} is not of type {parameter.type}")
        else:
            require(parameter.has_default_value(), f"{target} lacks its argument {name!r}")


def check_outputs(outputs: list[Any]) -> None:
    for value in outputs:
        is_plain = not isinstance(value, QuantizedWeight)
        fits = is_plain and _sort_of(value) in (_Sort.TENSOR, _Sort.NUMBER)
        require(fits, "an output is neither a tensor nor a number")


def is_tensor(value: Any) -> bool:
    return _sort_of(value) is _Sort.TENSOR


def _check_python_arguments(node: Node) -> None:
    values = list(node.args.values())
    require(node.args == ops.bind(node.target, *values), "its arguments are not numbered from 0")
    if node.target == "python.getitem":
        sorts = [_sort_of(value) for value in values]
        require(sorts == [_Sort.TENSORS, _Sort.NUMBER], "it picks from no list of results")
        return
    # On strings, lists and tensors, Python's operators do much more than arithmetic.
    operands = list(leaves(values)) if node.target == "python.sym_sum" else values
    are_numbers = all(_sort_of(value) is _Sort.NUMBER for value in operands)
    require(operands and are_numbers, f"{node.target} takes only numbers")


def _fits(value: Any, expected: Any) -> bool:
    kind = expected.kind()
    if kind == "OptionalType":
        return value is None or _fits(value, expected.getElementType())
    if kind == "ListType":
        element = expected.getElementType()
        return isinstance(value, list) and all(_fits(each, element) for each in value)
    if is_tensor(value):
        return bool(kind == "TensorType")
    if isinstance(value, Node):
        return _sort_of(value) is _Sort.NUMBER and kind in _NUMBER_TYPES
    return type(value) in _NUMBER_TYPES.get(kind, [_OTHER_TYPES.get(kind)])


def _is_wrapped_number(value: Any, target: str, parameter: torch.Argument) -> bool:
    """A few operators take a number in a tensor's place, as in `x + 1`."""
    wraps = torch._C._should_allow_numbers_as_tensors(target.split(".")[1])
    return wraps and str(parameter.type) == "Tensor" and _sort_of(value) is _Sort.NUMBER


def _sort_of(value: Any) -> _Sort | None:
    if isinstance(value, Node):
        return _Sort.TENSOR if value.dtype else _result_sort(value.target)
    if isinstance(value, torch.Tensor | QuantizedWeight):
        return _Sort.TENSOR
    return _Sort.NUMBER if isinstance(value, int | float) else None


def _result_sort(target: str) -> _Sort | None:
    """None for TorchScript's overloads on strings, lists and numbers, which share ATen's names."""
    if target in (INPUT, "python.getitem"):
        return _Sort.TENSOR
    if target in ops.PYTHON_FUNCTIONS or target in ("aten.sym_size.int", "aten.sym_numel.default"):
        return _Sort.NUMBER
    results = [str(each.type) for each in ops.function_of(target)._schema.returns]
    if not results:
        return _Sort.NOTHING
    if results == ["Tensor"]:
        return _Sort.TENSOR
    return _Sort.TENSORS if {"Tensor", "List[Tensor]"}.issuperset(results) else None
