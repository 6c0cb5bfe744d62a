"""The one matcher of fusion patterns. A pattern is a string such as "conv2d+add+relu"."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch

from qcore._ir.graph import Graph, Node
from qcore._ir.ops import Kind


@dataclass(eq=False)
class Unit:
    """Nodes that run as one: a head, and after it a chain of element-wise stages."""

    nodes: list[Node]

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    @property
    def pattern(self) -> str:
        return "+".join(node.function for node in self.nodes)

    @property
    def operands(self) -> list[Node | torch.Tensor]:
        """What the add and mul stages combine the chain's value with."""
        links = zip(self.nodes, self.nodes[1:], strict=False)
        return [_operand(node, value) for value, node in links if node.kind is Kind.ARITHMETIC]


def fuse(graph: Graph, patterns: Collection[str], may_lead: Callable[[Node], bool]) -> list[Unit]:
    """Cover the graph with units, in an order in which they can run. The longest match wins."""
    readers = graph.readers()
    longest = max((pattern.count("+") + 1 for pattern in patterns), default=1)
    unit_of: dict[Node, Unit] = {}

    def match(head: Node) -> Unit | None:
        chain = [head]
        while len(chain) < longest and len(readers[chain[-1]]) == 1:
            (reader,) = readers[chain[-1]]
            if reader is None or reader in unit_of or not _can_follow(chain[-1], reader):
                break
            chain.append(reader)
        candidates = (Unit(chain[:length]) for length in range(len(chain), 1, -1))
        return next((unit for unit in candidates if unit.pattern in patterns), None)

    # Layers choose first. Of two that feed one add, the later takes it: its operand is ready.
    layers = [node for node in reversed(graph.nodes) if node.kind is Kind.LAYER]
    for head in (*layers, *graph.nodes):
        if head not in unit_of and may_lead(head) and (unit := match(head)):
            unit_of.update(dict.fromkeys(unit.nodes, unit))
    units = (unit_of.get(node) or Unit([node]) for node in graph.nodes)
    return [unit for unit, node in zip(units, graph.nodes, strict=True) if node is unit.result]


def is_plain_arithmetic(node: Node) -> bool:
    """Whether an add or a mul combines two float32 tensors, and does nothing else."""
    operands = node.args["input"], node.args["other"]
    all_float = all(getattr(each, "dtype", None) == torch.float32 for each in operands)
    return all_float and node.args.get("alpha", 1) == 1


def _can_follow(value: Node, reader: Node) -> bool:
    if reader.float_reason or reader.dtype != torch.float32 or reader.shape != value.shape:
        return False
    if reader.kind is Kind.ARITHMETIC:
        return is_plain_arithmetic(reader)
    return reader.kind is Kind.ACTIVATION and reader.inputs == [value]


def _operand(node: Node, value: Node) -> Node | torch.Tensor:
    operand: Node | torch.Tensor = node.args["other" if node.args["input"] is value else "input"]
    return operand
