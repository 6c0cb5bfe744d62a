"""A graph, with all that is needed to call it in place of a module."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from qcore._capture.calls import Signature
from qcore._capture.structure import Structure, unflatten
from qcore._ir.graph import Graph


@dataclass(eq=False)
class Captured:
    graph: Graph
    signature: Signature
    result: Structure
    classes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """What builds the result's containers, by class name. A file holds only the names."""

    def result_of(self, outputs: Iterable[Any]) -> Any:
        """Put the graph's outputs into the containers that the module returns."""
        return unflatten(self.result, iter(outputs), self.classes)
