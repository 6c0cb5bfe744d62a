"""Questions about a value, from which an idiom's test is built."""

import math
from typing import Any

from qcore._ir.graph import Node


def is_call(value: Any, name: str) -> bool:
    has_name = isinstance(value, Node) and value.target.startswith(f"aten.{name}.")
    return has_name and not value.float_reason


def through(value: Any, name: str) -> Any:
    """The input of a call of `name`, or None if the value is something else."""
    return value.args["input"] if is_call(value, name) else None


def with_number(value: Any, name: str) -> tuple[Any, Any]:
    """The tensor and the number of a call such as `x + 1`, or two Nones."""
    if (
        is_call(value, name)
        and value.args.get("alpha", 1) == 1
        and not value.args.get("rounding_mode")
    ):
        tensor, number = list(value.args.values())[:2]
        if isinstance(tensor, Node) and isinstance(number, int | float):
            return tensor, number
    return None, None


def beside(value: Any, name: str, expected: float) -> Any:
    """The tensor of a call such as `x + expected`, or None."""
    tensor, number = with_number(value, name)
    return tensor if tensor and math.isclose(number, expected, rel_tol=1e-6) else None
