"""A graph's signature, guards and result agree with its inputs and outputs."""

from typing import Any

import msgspec

from qcore._capture import guards
from qcore._capture.calls import Signature
from qcore._capture.structure import Structure, count_slots
from qcore._files.errors import FormatError, require
from qcore._ir.graph import Graph


def check_interface(graph: Graph, signature: Signature, result: Structure) -> None:
    inputs = tuple((str(node.dtype), len(node.shape)) for node in graph.inputs)
    stated = tuple((f"torch.{dtype}", rank) for dtype, rank in signature.tensors)
    require(inputs == stated, "its signature does not describe its inputs")
    require(count_slots(signature.arguments) == len(inputs), "its arguments are not its inputs")
    require(count_slots(result) == len(graph.outputs), "its result is not its outputs")
    _check_structure(signature.arguments)
    _check_structure(result)
    try:
        msgspec.msgpack.encode(signature.arguments)  # As each new call will.
    except (OverflowError, ValueError) as error:
        raise FormatError(f"an argument is out of range ({error})") from error
    for guard in signature.guards:
        _check_guard(guard, [rank for _, rank in inputs])


def _check_structure(structure: Structure) -> None:
    kind, keys, children = structure.kind, structure.keys, structure.children
    if kind in ("slot", "constant"):
        require(not children, f"a {kind} has children")
    elif kind not in ("tuple", "list"):
        require(len(children) == len(keys) == len(set(keys)), f"a {kind} lacks one key per child")
    for child in children:
        _check_structure(child)


def _check_guard(guard: Any, ranks: list[int]) -> None:
    match guard:
        case int() | float():
            pass
        case ["size", int(index), int(axis)]:
            require(0 <= index < len(ranks) and 0 <= axis < ranks[index], "a guard reads no size")
        case [str(name), *operands] if _takes(name, len(operands)):
            for operand in operands:
                _check_guard(operand, ranks)
        case _:
            raise FormatError("a guard is not an expression over sizes")


def _takes(function: str, count: int) -> bool:
    try:
        guards.FUNCTIONS[function](*[1] * count)
    except (KeyError, TypeError):
        return False
    return True
