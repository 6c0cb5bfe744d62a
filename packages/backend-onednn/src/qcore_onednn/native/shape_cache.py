"""Position numbers and the skeletons of masks depend on sizes alone, so they are kept."""

import functools
from typing import Any

import torch
from torch import fx, nn

from qcore_onednn.native.kernels import is_about_sizes

_REMEMBERED_SHAPES = 64


class ShapeCache(nn.Module):
    def __init__(self, compute: fx.GraphModule) -> None:
        super().__init__()
        self._cached = functools.lru_cache(_REMEMBERED_SHAPES)(compute.forward)

    def forward(self, *sizes: Any) -> Any:
        return self._cached(*sizes)


def cacheable_nodes(graph: fx.Graph) -> list[fx.Node]:
    """The integer and bool tensors that follow from the inputs' sizes."""
    # The caller may write to a result, and so to whatever that is a view of.
    exposed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if any(user in exposed and _may_alias(user) for user in node.users):
            exposed.add(node)
    known: set[fx.Node] = set()
    found = []
    for node in graph.nodes:
        dtype = node.meta.get("example", (None,))[0]
        is_whole = node.op == "call_function" and dtype and not dtype.is_floating_point
        from_known = known.issuperset(node.all_input_nodes)
        is_pure = torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
        if node.op == "get_attr" or (is_about_sizes(node) and _is_of_inputs(node)):
            known.add(node)
        elif is_whole and from_known and is_pure and node not in exposed:
            known.add(node)
            found.append(node)
    return found


def _may_alias(node: fx.Node) -> bool:
    if node.op == "call_module":
        return node.meta["reference"].op == "slice"
    return getattr(node.target, "is_view", True)


def _is_of_inputs(size: fx.Node) -> bool:
    sources = size.all_input_nodes
    return all(
        each.op == "placeholder" or (is_about_sizes(each) and _is_of_inputs(each))
        for each in sources
    )
