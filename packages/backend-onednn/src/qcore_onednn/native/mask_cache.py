"""Keep what follows from sizes and padding masks alone: position numbers, masks and biases.

After a model's weights have passed through the caches, each small torch operator takes as long
as a whole layer.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import fx, nn

from qcore.plugins import Operation, may_alias
from qcore_onednn import _native
from qcore_onednn.native.kernels import is_about_sizes
from qcore_onednn.native.nodes import dtype_of

_REMEMBERED_CALLS = 128
_MOST_MASK_BYTES = 8 << 10
_MOST_KEPT_BYTES = 16 << 20


class MaskCache(nn.Module):
    def __init__(self, compute: fx.GraphModule) -> None:
        super().__init__()
        self._compute = compute.forward
        self._results: dict[Any, Any] = {}
        self._kept_bytes = 0

    def forward(self, *inputs: Any) -> Any:
        """`inputs` are sizes and masks."""
        parts = []
        for x in inputs:
            if not isinstance(x, torch.Tensor):
                parts.append(x)
            elif x.nbytes <= _MOST_MASK_BYTES and x.is_contiguous() and not x.is_neg():
                parts += x.shape, _native.bytes_at(x.data_ptr(), x.nbytes)
            else:
                return self._compute(*inputs)
        key = tuple(parts)
        return self._results.get(key) or self._remember(key, inputs)

    __call__ = forward  # It has no hooks.

    def _remember(self, key: Any, inputs: tuple[Any, ...]) -> Any:
        # Copies, because a result may be a view of a mask, which the caller may change.
        results = self._compute(*(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
        size = sum(x.untyped_storage().nbytes() for x in results if isinstance(x, torch.Tensor))
        if len(self._results) >= _REMEMBERED_CALLS or self._kept_bytes + size > _MOST_KEPT_BYTES:
            self._results, self._kept_bytes = {}, 0
        if size <= _MOST_KEPT_BYTES:
            self._results[key] = results
            self._kept_bytes += size
        return results


def cacheable_nodes(graph: fx.Graph) -> Collection[fx.Node]:
    """In execution order. A mask is an input of integers or bools that nothing else reads."""
    inputs = [node for node in graph.find_nodes(op="placeholder") if _holds_integers(node)]
    found = _following_from(graph, inputs)
    masks = [
        node for node in inputs if all(user in found or is_about_sizes(user) for user in node.users)
    ]
    return _following_from(graph, masks)


def _following_from(graph: fx.Graph, masks: list[fx.Node]) -> dict[fx.Node, None]:
    # The caller may write to a result, and so to whatever that is a view of.
    exposed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if any(user in exposed and _may_alias(user) for user in node.users):
            exposed.add(node)
    known, from_masks, biases = set(masks), set(masks), _sources_of_biases(graph)
    found: dict[fx.Node, None] = {}
    for node in graph.nodes:
        is_constant = node.op == "get_attr" and (node in biases or not _is_weight(node))
        if is_constant or (is_about_sizes(node) and _is_of_inputs(node)):
            known.add(node)
        elif known.issuperset(node.all_input_nodes) and node not in exposed and _is_pure(node):
            reads_mask = not from_masks.isdisjoint(node.all_input_nodes)
            if reads_mask or _holds_integers(node) or node in biases:
                known.add(node)
                found[node] = None
                from_masks.update([node] * reads_mask)
    return found


def _sources_of_biases(graph: fx.Graph) -> set[fx.Node]:
    """Attention's masks, and all that they are made of."""
    found: set[Any] = {node.kwargs.get("attn_mask") for node in graph.nodes}
    for node in reversed(graph.nodes):
        if node in found:
            found.update(node.all_input_nodes)
    return found


def _holds_integers(node: fx.Node) -> bool:
    dtype = dtype_of(node)
    return dtype is not None and not dtype.is_floating_point and not dtype.is_complex


def _is_weight(node: fx.Node) -> bool:
    constant = getattr(node.graph.owning_module, str(node.target))
    return constant.numel() > 1 and constant.is_floating_point()


def _is_pure(node: fx.Node) -> bool:
    """Whether it gives a tensor by plain arithmetic, with no layers and no random numbers."""
    if node.op == "call_module":
        step = node.meta["reference"]
        is_plain = isinstance(step, Operation) and step.op in ("add", "mul", "slice", "pad", "cat")
        return is_plain and not any(step.inputs) and not step.epilogue.output
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return node.op == "call_function" and dtype_of(node) is not None and not is_random


def _may_alias(node: fx.Node) -> bool:
    if node.op == "call_module":
        return node.meta["reference"].op == "slice"
    return node.op != "call_function" or may_alias(node.target)


def _is_of_inputs(size: fx.Node) -> bool:
    sources = size.all_input_nodes
    return all(
        each.op == "placeholder" or (is_about_sizes(each) and _is_of_inputs(each))
        for each in sources
    )
