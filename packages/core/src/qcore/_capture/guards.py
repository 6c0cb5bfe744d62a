"""The conditions on input sizes under which a graph is right, as plain data.

A guard is an expression: a number, or a list of a function's name and its operands.
`["size", i, axis]` is a size of the call's i-th tensor.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from qcore._errors import NotCapturableError

Guard = Any

# Keyed by the class names of sympy and of torch's additions to it.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "And": lambda *terms: all(terms),
    "Or": lambda *terms: any(terms),
    "Not": operator.not_,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "ToFloat": float,
    "RoundToInt": round,
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), math.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), math.trunc),
    "OpaqueUnaryFn_sqrt": math.sqrt,
}


def hold(guards: Sequence[Guard], shapes: Sequence[Sequence[int]]) -> bool:
    def value(expression: Guard) -> Any:
        if not isinstance(expression, list):
            return expression
        name, *operands = expression
        if name == "size":
            return shapes[operands[0]][operands[1]]
        return FUNCTIONS[name](*map(value, operands))

    try:
        return all(map(value, guards))
    except (ArithmeticError, ValueError):
        return False


def extract(fakes: Sequence[Any]) -> list[Guard]:
    """What export assumed about the inputs that these fake tensors stood for."""
    places: dict[Any, Guard] = {}
    guards: list[Guard] = []

    def convert(expression: Any) -> Guard:
        if isinstance(expression, int):
            return expression
        if expression in places:
            return places[expression]
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression.is_Boolean and expression.is_Atom and not expression.is_Symbol:
            return bool(expression)
        if type(expression).__name__ not in FUNCTIONS:
            raise NotCapturableError(f"it depends on {expression}, which no guard can check")
        return [type(expression).__name__, *map(convert, expression.args)]

    for index, fake in enumerate(fakes):
        for axis, size in enumerate(fake.shape):
            # `_expr` is the size's own symbol, before export replaced it by an equal one.
            symbol, place = (
                size if isinstance(size, int) else size.node._expr,
                ["size", index, axis],
            )
            if getattr(symbol, "is_Symbol", False) and symbol not in places:
                places[symbol] = place
            else:
                guards.append(["Equality", place, convert(symbol)])
    if fakes:
        shape_env = fakes[0].fake_mode.shape_env
        deferred = [each for group in shape_env.deferred_runtime_asserts.values() for each in group]
        guards += [convert(guard.expr) for guard in (*shape_env.guards, *deferred)]
    return guards
