"""If int8 makes a graph's outputs collapse, return the most damaging layers to float."""

import functools
from collections.abc import Sequence

from qcore._accuracy.error import Sample, snr_db
from qcore._accuracy.search import shortest_prefix
from qcore._accuracy.substitution import run_with, substitutes
from qcore._ir.graph import Graph, Node
from qcore._progress import progress
from qcore._runtime.executable import Executable
from qcore._weights.table import WeightTable

# Healthy classifiers measure 17 dB and more. Near 6 dB they have lost several points of top-1.
COLLAPSED_DB = 9.0
RECOVERED_DB = 16.0


def rescue(
    graph: Graph,
    lowered: Executable,
    weights: WeightTable,
    samples: Sequence[Sample],
    before: float,
) -> Sequence[Node]:
    """Give as few layers of the float `graph` a reason for float as it takes, and return them."""
    alone = _ratios_alone(graph, lowered, samples[:1])

    def keep_in_float(layers: Sequence[Node]) -> None:
        for layer, ratio in alone.items():
            reason = (
                f"int8 left the outputs at {before:.0f} dB, and this layer alone at {ratio:.0f} dB"
            )
            layer.float_reason = reason if layer in layers else None

    def recovers(layers: Sequence[Node]) -> bool:
        keep_in_float(layers)
        trial = Executable(weights.apply(graph), lowered.backend)
        return snr_db(trial.run, samples) >= RECOVERED_DB

    chosen = shortest_prefix(sorted(alone, key=alone.__getitem__), recovers)
    keep_in_float(chosen)
    return chosen


def _ratios_alone(
    graph: Graph, lowered: Executable, samples: Sequence[Sample]
) -> dict[Node, float]:
    """For each layer of the float graph, the signal-to-noise ratio when it alone is int8."""
    originals = dict(zip(lowered.graph.nodes, graph.nodes, strict=True))
    layers = substitutes(lowered).items()
    return {
        originals[node]: snr_db(
            functools.partial(run_with, graph, {originals[node]: layer}), samples
        )
        for node, layer in progress(layers, "Ranking layers", "layer")
    }
