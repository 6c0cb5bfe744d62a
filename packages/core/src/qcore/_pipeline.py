"""The steps from a float module tree to the two tiers."""

import dataclasses
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from torch import nn

from qcore._accuracy.damage import owner, rank_damage, weighted_nodes
from qcore._accuracy.error import snr_db
from qcore._accuracy.goal import Goal
from qcore._accuracy.rescue import COLLAPSED_DB, rescue
from qcore._calibrate.run import calibrate
from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.parts import capture_parts
from qcore._capture.snapshot import scratch_copy
from qcore._capture.trial import Trial
from qcore._measurements import Measurements
from qcore._runtime.model import QuantizedModel
from qcore._runtime.part import Part
from qcore._runtime.tiers import Tiers
from qcore._runtime.tree import quantize_tree
from qcore._simplify import simplify
from qcore._weights.table import WeightTable

_FOR_THE_GOAL = "in int8 it takes the score down by more than max_drop"


def float_parts(tree: nn.Module, trial: Trial, excluded: Iterable[str]) -> dict[str, Captured]:
    parts = capture_parts(tree, trial, frozenset(excluded))
    for part in parts.values():
        simplify(part.graph)
    return parts


def finish_without_data(tiers: Tiers, trial: Trial) -> None:
    Pipeline(tiers, trial, ()).finish()


class Pipeline:
    """Captures, calibrates and rounds once. Which layers stay in float is decided afterwards."""

    def __init__(self, tiers: Tiers, trial: Trial, calibration: Iterable[Call]) -> None:
        assert tiers.tree is not None
        self._tiers, self._tree = tiers, tiers.tree
        self._parts = float_parts(self._tree, trial, tiers.float_reasons)
        observers = calibrate(trial.model, self._parts, calibration)
        statistics = ChainMap(*(observer.statistics for observer in observers.values()))
        self._weights = WeightTable([part.graph for part in self._parts.values()], statistics)
        self._samples = {
            path: observer.samples
            for path, observer in observers.items()
            if observer.samples
            and not any(each.is_random for each in self._parts[path].graph.nodes)
        }

    def finish(self) -> None:
        """All that can be in int8 is, unless that makes a graph's outputs collapse."""
        lowered = self._lower_all(self._tiers)
        ratios = self._measure(lowered)
        for path, ratio in ratios.items():
            if ratio < COLLAPSED_DB:
                graph, samples = self._parts[path].graph, self._samples[path]
                layers = rescue(graph, lowered[path].executable, self._weights, samples, ratio)
                self._tiers.float_reasons |= {each.name: str(each.float_reason) for each in layers}
                lowered[path] = self._lower(self._tiers, path)
                ratios[path] = snr_db(lowered[path].executable.run, samples)
        self._install(self._tiers, lowered, ratios)

    def finish_within(self, goal: Goal, example: Call) -> None:
        modules = dict(self._tree.named_modules(remove_duplicate=False))
        layers = weighted_nodes(self._parts.values()).values()
        owners = {layer: owner(layer, modules) for layer in layers if not layer.float_reason}

        def lower_without(names: Sequence[str], tiers: Tiers) -> dict[str, Part]:
            for layer, name in owners.items():
                layer.float_reason = _FOR_THE_GOAL if name in names else None
            tiers.float_reasons |= dict.fromkeys(names, _FOR_THE_GOAL)
            return self._lower_all(tiers)

        def candidate(names: Sequence[str]) -> Tiers:
            reasons = dict(self._tiers.float_reasons)
            tiers = Tiers(scratch_copy(self._tree), self._tiers.backend, reasons)
            self._install(tiers, lower_without(names, tiers), {})
            return tiers

        names = goal.float_layers(
            scratch_copy(self._tree),
            build=lambda names: QuantizedModel(candidate(names)),
            rank=lambda: rank_damage(self._tree, self._parts, candidate([]), example),
        )
        # Built anew, because evaluating a model may have changed its state.
        lowered = lower_without(names, self._tiers)
        self._install(self._tiers, lowered, self._measure(lowered))

    def _lower(self, tiers: Tiers, path: str) -> Part:
        part = self._parts[path]
        return tiers.lower(path, dataclasses.replace(part, graph=self._weights.apply(part.graph)))

    def _lower_all(self, tiers: Tiers) -> dict[str, Part]:
        return {path: self._lower(tiers, path) for path in self._parts}

    def _measure(self, lowered: Mapping[str, Part]) -> dict[str, float]:
        return {
            path: snr_db(lowered[path].executable.run, samples)
            for path, samples in self._samples.items()
        }

    def _install(self, tiers: Tiers, lowered: dict[str, Part], ratios: Mapping[str, float]) -> None:
        """The tree changes last, so that a first call which fails can be repeated."""
        assert tiers.tree is not None
        quantize_tree(tiers.tree, self._weights.find, frozenset(tiers.float_reasons), tiers.backend)
        tiers.measurements = Measurements.of(tiers.tree, min(ratios.values(), default=None))
        tiers.install(lowered)
