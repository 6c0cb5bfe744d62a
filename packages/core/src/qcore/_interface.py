"""The inputs and outputs of a whole model's graph, for callers that lack its Python code."""

from collections.abc import Iterator

import torch

from qcore._capture.captured import Captured
from qcore._capture.structure import Structure


def input_names(part: Captured) -> list[str]:
    return [name.replace("*", "input_") for name in _slot_names(part.signature.arguments, "")]


def output_names(part: Captured) -> list[str]:
    """Fields by their names, and the rest as `output`, `output.0` and so on."""
    taken = input_names(part)
    names = _slot_names(part.result, "" if part.result.keys else "output")
    return [f"output.{name}" if name in taken else name for name in names]


def example_tensors(part: Captured, batch: int | None = None) -> list[torch.Tensor]:
    """Made-up inputs of the captured shapes. Ones are valid as tokens and as a mask."""
    examples = []
    for node in part.graph.inputs:
        shape = (batch, *node.shape[1:]) if batch and node.shape else node.shape
        make = torch.randn if node.dtype and node.dtype.is_floating_point else torch.ones
        examples.append(make(shape, dtype=node.dtype))
    return examples


def _slot_names(structure: Structure, path: str) -> Iterator[str]:
    if structure.kind == "slot":
        yield path
    for index, child in enumerate(structure.children):
        key = structure.keys[index] if structure.keys else index
        yield from _slot_names(child, f"{path}.{key}" if path else str(key))
