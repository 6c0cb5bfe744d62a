"""Gather each run of supported nodes into one native program."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from torch import fx, nn

from qcore.plugins import Layer
from qcore_onednn import _native, library, settings
from qcore_onednn.native import isa, subgraphs, tables
from qcore_onednn.native.kernels import Kernel, is_about_sizes, kernels_for
from qcore_onednn.native.mask_cache import MaskCache, cacheable_nodes
from qcore_onednn.native.nodes import op_of
from qcore_onednn.native.program import NativeProgram
from qcore_onednn.native.tokens import region
from qcore_onednn.native.tokens.program import TokenProgram, pooling


def lower(model: fx.GraphModule) -> nn.Module:
    chosen, cached = isa.best_kernels(), cacheable_nodes(model.graph)
    ours = [node for node in model.graph.nodes if not (node in cached or _belongs_to_library(node))]
    with tables.pooled(_weight_bytes(model.graph.nodes)):
        kernels = kernels_for(ours, chosen)
    return _gather(model, kernels, chosen, cached)


def _gather(
    model: fx.GraphModule,
    kernels: Mapping[fx.Node, Kernel],
    chosen: _native.Kernels,
    cached: Collection[fx.Node] = (),
) -> nn.Module:
    result = subgraphs.Rebuilder(model)
    if cached:
        part = subgraphs.cut(model, list(cached))
        result.replace(part, "mask_cache", MaskCache(part.module))
    for index, (nodes, program_class) in enumerate(_runs(model.graph, kernels)):
        if not program_class or not _weight_bytes(nodes):
            for node in nodes:
                if node not in cached:
                    result.copy(node)
            continue
        for node in nodes:
            node.meta["kernel"] = f"native {chosen.name}"
        part = subgraphs.cut(model, nodes)
        own = {part.copies[node]: kernels.get(node, pooling) for node in nodes}
        around = functools.cache(functools.partial(_around, part.module, own, chosen))
        program = program_class(part.module, own, chosen, around)
        if _is_whole(model.graph, nodes, part):
            return program
        result.replace(part, f"program_{index}", program)
    return result.finish()


def _around(
    model: fx.GraphModule,
    kernels: Mapping[fx.Node, Kernel],
    chosen: _native.Kernels,
    refused: fx.Node,
) -> nn.Module:
    """Smaller programs. Since blocks repeat, torch runs every op of the refused kind."""
    if refused not in kernels or _weight_bytes([refused]):
        return model
    kept = {
        node: kernel
        for node, kernel in kernels.items()
        if (op_of(node) or node.target) != (op_of(refused) or refused.target)
        and kernel is not pooling
    }
    return _gather(model, kept, chosen)


def _runs(
    graph: fx.Graph, kernels: Collection[fx.Node]
) -> Iterator[tuple[list[fx.Node], type[NativeProgram] | None]]:
    """All nodes in an order in which they can run, with the kind of program for each run."""
    done: set[fx.Node] = set()
    for level, nodes in sorted(_levels(graph, kernels).items()):
        nodes = [node for node in nodes if node not in done]
        if level % 2 and (parts := region.split(nodes)):
            before, inside, after = parts
            inside += region.pooling_after(inside, done)
            yield from ((before, NativeProgram), (inside, TokenProgram), (after, NativeProgram))
            done.update(inside)
        else:
            yield nodes, NativeProgram if level % 2 else None
        done.update(nodes)


def _weight_bytes(nodes: Iterable[fx.Node]) -> int:
    modules = (node.meta.get("reference") for node in nodes)
    return sum(module.weight.numel() for module in modules if isinstance(module, Layer))


def _levels(graph: fx.Graph, kernels: Collection[fx.Node]) -> dict[int, list[fx.Node]]:
    """Nodes by the earliest turn in which they can run. Python takes the even turns."""
    level_of: dict[fx.Node, int] = {}
    for node in graph.nodes:
        level = max((level_of[source] for source in node.all_input_nodes), default=0)
        takes_turn = not is_about_sizes(node) and level % 2 != (node in kernels)
        level_of[node] = level + takes_turn
    # Sizes wait for their first reader, since within a program they cost nothing.
    for node in filter(is_about_sizes, reversed(graph.nodes)):
        level_of[node] = min((level_of[user] for user in node.users), default=0)
    levels = defaultdict(list)
    for node, level in level_of.items():
        if node.op not in ("get_attr", "output"):
            levels[level].append(node)
    return levels


def _is_whole(graph: fx.Graph, nodes: list[fx.Node], part: subgraphs.Cut) -> bool:
    same_inputs = part.inputs == list(graph.find_nodes(op="placeholder"))
    same_outputs = tuple(part.outputs) == graph.output_node().args[0]
    calls = sum(node.op.startswith("call_") for node in graph.nodes)
    return same_inputs and same_outputs and len(nodes) == calls


def _belongs_to_library(node: fx.Node) -> bool:
    layer = node.meta.get("reference")
    if not (isinstance(layer, Layer) and library.is_faster(layer)):
        return False
    return not settings.forced_kernels() and isa.instruction_set() == "avx512_vnni"
