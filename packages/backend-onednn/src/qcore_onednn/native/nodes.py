"""What core tells of a node of the mapped model."""

import torch
from torch import fx


def dtype_of(node: fx.Node) -> torch.dtype | None:
    """In the float model. None unless it is a tensor."""
    dtype: torch.dtype | None = _described(node).meta.get("example", (None,))[0]
    return dtype


def shape_of(node: fx.Node) -> tuple[int, ...]:
    """On the example call."""
    return tuple(_described(node).meta.get("example", (None, ()))[1])


def op_of(node: fx.Node) -> str:
    return getattr(node.meta.get("reference"), "op", "")


def _described(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0] if node.target == "contiguous" else node
