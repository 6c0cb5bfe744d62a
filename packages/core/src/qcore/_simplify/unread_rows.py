"""Skip the tokens that nothing reads. A classifier's last layers matter for one token alone."""

from typing import Any

from qcore._ir.graph import Graph, Node
from qcore._ir.ops import Kind

_SELECT = "aten.select.int"
_Pick = tuple[int, int]
"""An axis, and an index along it."""


def skip_unread_rows(graph: Graph) -> None:
    """Move each pick of the first or the last row up, past all that works row by row."""
    readers = graph.readers()
    picks: dict[Node | None, _Pick | None] = {}
    for node in reversed(graph.nodes):
        if node.target == _SELECT and node.args["index"] in (0, -1):
            picks[node] = node.args["dim"] % (len(node.shape) + 1), node.args["index"]
            continue
        first, *others = [picks.get(reader) for reader in readers[node]] or [None]
        if first and all(each == first for each in others) and _works_by_rows(node, first[0]):
            picks[node] = first
    # Noted before the rewrite, which makes a pick that has moved up look like its narrowed input.
    narrowed = {node for node in picks if node and node.target != _SELECT}
    narrowed_args = {
        node: {name for name, arg in node.args.items() if isinstance(arg, Node) and arg in narrowed}
        for node in graph.nodes
    }

    def narrow(node: Node) -> Node | None:
        if not (pick := picks.get(node)):
            return None
        if node.target == _SELECT:
            return node.args["input"] if narrowed_args[node] else None

        def picked(name: str, value: Any) -> Any:
            if not isinstance(value, Node) or name in narrowed_args[node]:
                return value
            return value.as_call(_SELECT, value, *pick).but(shape=_without(value.shape, pick[0]))

        args = {name: picked(name, value) for name, value in node.args.items()}
        return node.but(args=args, shape=_without(node.shape, pick[0]))

    graph.rewrite(narrow)


def _works_by_rows(node: Node, axis: int) -> bool:
    if axis >= len(node.shape) - 1:
        return False
    if node.kind is Kind.ARITHMETIC:
        operands = node.args["input"], node.args["other"]
        return all(isinstance(each, Node) and each.shape == node.shape for each in operands)
    is_norm = node.op in ("layer_norm", "rms_norm") and len(node.args["normalized_shape"]) == 1
    is_row_wise = is_norm or node.op == "linear" or node.kind is Kind.ACTIVATION
    return is_row_wise and node.inputs == [node.args["input"]]


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]
