"""Time each step of a model's native programs."""

import statistics
from dataclasses import dataclass
from typing import Any

from torch import nn

from qcore_onednn.native.compiled import timed_steps
from qcore_onednn.native.plan import Label

_RUNS = 30


@dataclass(frozen=True)
class StepTime:
    name: str
    kernel: str
    shape: str
    seconds: float
    multiply_adds: int


def profile(q: nn.Module, /, *args: Any, **kwargs: Any) -> list[StepTime]:
    """The median time of each native step in `q(*args, **kwargs)`, with a barrier after each."""
    runs: list[list[tuple[Label, float]]] = []
    for _ in range(_RUNS):
        with timed_steps() as steps:
            q(*args, **kwargs)
        runs.append(steps)
    return [
        StepTime(
            getattr(step.node.meta.get("reference"), "name", step.node.name),
            step.kind,
            "x".join(map(str, step.shape)),
            statistics.median(run[index][1] for run in runs),
            step.multiply_adds,
        )
        for index, (step, _) in enumerate(runs[-1])
    ]
