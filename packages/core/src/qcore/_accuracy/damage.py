"""Rank a model's modules by what each does to the outputs when it alone runs in int8."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from qcore._accuracy.error import Sample, snr_db
from qcore._accuracy.substitution import Substitute, run_with, substitutes
from qcore._calibrate.run import reroute
from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.snapshot import scratch_copy
from qcore._errors import QcoreError
from qcore._ir.graph import Node
from qcore._ir.ops import Kind
from qcore._progress import progress
from qcore._runtime.parameter import Int8Parameter
from qcore._runtime.tiers import Tiers
from qcore._weights.quantized import QuantizedWeight, float_weight


@dataclass(frozen=True)
class Damage:
    name: str
    """A module's path, as `exclude` takes it."""
    snr_db: float
    """The outputs' signal-to-noise ratio when this module alone runs in int8."""


@dataclass
class _Suspect:
    """What one module has in int8."""

    layers: dict[Node, Substitute] = field(default_factory=dict)
    """By their nodes in the float graphs."""
    parameters: dict[str, Int8Parameter] = field(default_factory=dict)
    """Those that its Python code uses."""


def rank_damage(
    tree: nn.Module, parts: Mapping[str, Captured], quantized: Tiers, call: Call
) -> list[Damage]:
    """The worst first. `tree` is the float model, and `parts` are its graphs."""

    def outputs(path: str, suspect: _Suspect) -> list[torch.Tensor]:
        model = scratch_copy(tree)
        for name, parameter in suspect.parameters.items():
            setattr(model.get_submodule(path), name, parameter)
        for place, part in parts.items():
            if not suspect.layers.keys().isdisjoint(part.graph.nodes):
                run = functools.partial(run_with, part.graph, suspect.layers)
                reroute(model.get_submodule(place), part, run)
        return list(_tensors(call.copy().run(model)))

    suspects = _suspects(tree, parts, quantized)
    expected = [Sample((), outputs("", _Suspect()))]
    ranking = [
        Damage(path, snr_db(functools.partial(outputs, path, suspect), expected))
        for path, suspect in progress(suspects.items(), "Ranking layers", "layer")
    ]
    return sorted(ranking, key=lambda each: each.snr_db)


def owner(node: Node, modules: Mapping[str, nn.Module]) -> str:
    """The path of the module that a node is named after, or within."""
    path = node.name
    while path not in modules:
        path = path.rpartition(".")[0]
    return path


def weighted_nodes(parts: Iterable[Captured]) -> dict[tuple[str, int], Node]:
    """Layers and tables, by their name and how many of that name came before."""
    seen: Counter[str] = Counter()
    found = {}
    for node in (node for part in parts for node in part.graph.nodes):
        if node.kind in (Kind.LAYER, Kind.TABLE):
            found[node.name, seen[node.name]] = node
            seen[node.name] += 1
    return found


def _suspects(
    tree: nn.Module, parts: Mapping[str, Captured], quantized: Tiers
) -> dict[str, _Suspect]:
    suspects: dict[str, _Suspect] = defaultdict(_Suspect)
    modules = dict(tree.named_modules(remove_duplicate=False))
    originals = weighted_nodes(parts.values())
    int8_parts = (part.captured for part in quantized.parts.values())
    keys = {node: key for key, node in weighted_nodes(int8_parts).items()}
    for part in quantized.parts.values():
        for node, substitute in substitutes(part.executable).items():
            original = originals.get(keys[node])
            if not (original and _was_rounded_from(node.args["weight"], original)):
                raise _mismatch(node.name)
            suspects[owner(original, modules)].layers[original] = substitute
    for path, _, name, weight in quantized.python_weights():
        if isinstance(weight, Int8Parameter):
            if not hasattr(modules.get(path), name):
                raise _mismatch(path)
            suspects[path].parameters[name] = weight
    return suspects


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    """Those in a model's result. Other objects, such as caches, are passed over."""
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, tuple | list):
        for item in result:
            yield from _tensors(item)
    elif isinstance(result, Mapping):
        yield from _tensors(list(result.values()))
    elif dataclasses.is_dataclass(result):
        yield from _tensors(vars(result))


def _was_rounded_from(rounded: QuantizedWeight, node: Node) -> bool:
    weight = node.args["weight"] if node.kind is Kind.TABLE else float_weight(node)
    if weight.shape != rounded.shape:
        return False
    return bool((rounded.dequantize() - weight).norm() <= weight.norm() / 2)


def _mismatch(name: str) -> QcoreError:
    return QcoreError(
        f"model= lacks the layer {name!r}, has other weights in it, or does not run it on these "
        "inputs. Pass the float model that was quantized, and a batch like those it was given."
    )
