"""What the inputs and outputs of a program for tokens mean, and which calls fit them."""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from qcore_onednn.native.nodes import dtype_of, op_of, shape_of
from qcore_onednn.native.tokens import region

_aten = torch.ops.aten


class Role(enum.Enum):
    INDICES = "(samples, length)"
    ROWS = "(samples, length, columns)"
    DIVISOR = "(samples, columns)"
    MASK = "(samples, heads, length, length)"


DENSE_ROLES = Role.ROWS, Role.MASK
"""Kernels need the last axis of these to be dense."""


@dataclasses.dataclass(frozen=True)
class Output:
    source: fx.Node
    only_first: bool = False
    is_pooled: bool = False
    factor: fx.Node | None = None
    """The input that it was multiplied by last. Where that is zero, a token does not matter."""
    divisor: fx.Node | None = None
    """The input by which it is divided after pooling."""

    def shape(self, samples: int, length: int) -> tuple[int, ...]:
        tokens = () if self.only_first or self.is_pooled else (length,)
        return samples, *tokens, shape_of(self.source)[-1]

    def finish(self, x: torch.Tensor, given: dict[fx.Node, Any]) -> torch.Tensor:
        """In torch, from the source's result."""
        if self.only_first:
            return x[:, 0].contiguous()
        x = x.sum(1) if self.is_pooled else x
        return x / given[self.divisor] if self.divisor else x


class Interface:
    def __init__(self, graph: fx.Graph) -> None:
        self.inputs = list(graph.find_nodes(op="placeholder"))
        calls = [node for node in graph.nodes if node.op.startswith("call_")]
        self.reshapes = {
            node: axes
            for node, axes in region.find_axes(calls).items()
            if node.target is _aten.reshape.default
        }
        self.roles = {node: _role(next(iter(node.users))) for node in self.inputs if dtype_of(node)}
        """Of the inputs that are tensors. Each may broadcast to its role's shape."""
        results: Any = graph.output_node().args[0]
        self.outputs = [self._output(node) for node in results]
        attentions: list[Any] = [node for node in calls if op_of(node) == "attention"]
        self._masks = {node.kwargs.get("attn_mask") for node in attentions}
        sources = self._sources(calls)
        heads = (each for node in attentions for each in node.args)
        exact = *self.reshapes, *heads, *(each.source for each in self.outputs)
        self._broadcasts = {sources[node] for node in exact}

    @property
    def witnesses(self) -> set[fx.Node]:
        """The inputs that together show which tokens reach no result, unless all tokens do."""
        found: set[Any] = self._masks | {
            each.factor for each in self.outputs if not each.only_first
        }
        return set() if None in found else found

    def sizes(self, given: dict[fx.Node, Any]) -> tuple[int, int] | None:
        """The number of samples and their length, if the inputs agree on these."""
        tokens = [given[node].shape[:2] for node in self._token_inputs()]
        samples, length = sizes = tuple(map(max, zip(*tokens, strict=True)))
        fits = (
            all(
                _role(user) is role and _fits(given[node], node, user, samples, length)
                for node, role in self.roles.items()
                for user in node.users
            )
            and all(given.get(size, size) in (-1, sizes[i]) for i, size in self._reshaped_sizes())
            # The program spreads each input over all tokens, and torch only where it meets another.
            and all(any(given[each].shape[:2] == sizes for each in met) for met in self._broadcasts)
        )
        return (samples, length) if fits else None

    def _token_inputs(self) -> list[fx.Node]:
        return [node for node, role in self.roles.items() if role in (Role.INDICES, Role.ROWS)]

    def _reshaped_sizes(self) -> Iterator[tuple[int, Any]]:
        """What reshapes take for the number of samples (0) and for their length (1)."""
        for node, axes in self.reshapes.items():
            sizes: Any = node.args[1]
            yield from enumerate(sizes[axis] for axis in axes)

    def _output(self, node: fx.Node) -> Output:
        first, *others = node.all_input_nodes
        if region.is_first_token(node):
            return Output(first, only_first=True)
        if node.target is _aten.div.Tensor:
            return dataclasses.replace(self._output(first), divisor=others[0])
        if region.is_token_sum(node):
            return dataclasses.replace(self._output(first), is_pooled=True)
        is_product = getattr(node.meta.get("reference"), "pattern", None) == "mul"
        factors = (each for each in (first, *others) if is_product and each in self.roles)
        return Output(node, factor=next(factors, None))

    def _sources(self, calls: list[fx.Node]) -> dict[fx.Node, frozenset[fx.Node]]:
        """For each node, the inputs whose shapes broadcast to its own."""
        sources = {node: frozenset([node]) for node in self._token_inputs()}
        for node in calls:
            found = (sources.get(each, ()) for each in node.all_input_nodes)
            sources[node] = frozenset().union(*found)
        return sources


def _role(reader: fx.Node) -> Role:
    if reader.target is _aten.div.Tensor:
        return Role.DIVISOR
    return {"embedding": Role.INDICES, "attention": Role.MASK}.get(op_of(reader), Role.ROWS)


def _fits(x: torch.Tensor, node: fx.Node, reader: fx.Node, samples: int, length: int) -> bool:
    role, example = _role(reader), shape_of(node)
    shape, dtypes = {
        Role.INDICES: ((samples, length), [torch.int64]),
        Role.ROWS: ((samples, length, *example[-1:]), [torch.float32]),
        Role.DIVISOR: ((samples, shape_of(reader)[-1]), [torch.float32]),
        Role.MASK: ((samples, shape_of(reader)[1], length, length), [torch.float32, torch.bool]),
    }[role]
    if x.is_neg() or not x.numel() or x.dtype not in dtypes or x.dtype != dtype_of(node):
        return False
    has_whole_rows = x.shape[-1:] == shape[-1:] or role not in DENSE_ROLES
    return _spreads(x.shape, shape) and has_whole_rows


def _spreads(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    return len(shape) <= len(wanted) and all(size in (1, full) for size, full in pairs)
