"""If int8 makes a graph's outputs collapse, return the most damaging layers to float."""

import bisect
from collections.abc import Sequence

from qcore._accuracy.damage import rank_layers
from qcore._accuracy.error import Sample, snr_db
from qcore._ir.graph import Graph, Node
from qcore._runtime.executable import Executable
from qcore._weights.table import WeightTable

# Healthy classifiers measure 17 dB and more. Near 6 dB they have lost several points of top-1.
COLLAPSED_DB = 9.0
RECOVERED_DB = 16.0


def rescue(
    graph: Graph, lowered: Executable, weights: WeightTable, samples: Sequence[Sample]
) -> list[Node]:
    """Give as few layers of the float `graph` a reason for float as it takes, and return them."""
    if not samples or any(node.is_random for node in graph.nodes):
        return []
    before = snr_db(lowered.run, samples)
    if before >= COLLAPSED_DB:
        return []
    ranking = rank_layers(graph, lowered.graph, lowered.backend, samples[:1])

    def keep_in_float(count: int) -> None:
        for place, (layer, alone) in enumerate(ranking):
            reason = (
                f"int8 left the outputs at {before:.0f} dB, and this layer alone at {alone:.0f} dB"
            )
            layer.float_reason = reason if place < count else None

    def recovers(count: int) -> bool:
        keep_in_float(count)
        trial = Executable(weights.apply(graph), lowered.backend)
        return snr_db(trial.run, samples) >= RECOVERED_DB

    count = bisect.bisect_left(range(len(ranking)), True, key=recovers)
    keep_in_float(count)
    return [layer for layer, _ in ranking[:count]]
