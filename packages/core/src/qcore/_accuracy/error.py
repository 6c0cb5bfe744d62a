"""Measure how far a graph's outputs are from the float ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Sample:
    """A call of a graph, with what the float graph answered."""

    inputs: Sequence[torch.Tensor]
    outputs: Sequence[Any]


def snr_db(run: Callable[..., Sequence[Any]], samples: Sequence[Sample]) -> float:
    """The signal-to-noise ratio of the worst float output, over all samples.

    Where there are only integer outputs, such as labels, the share that differ is the noise.
    """
    results = [run(*sample.inputs) for sample in samples]
    of_floats, of_integers = [], []
    for index, first in enumerate(samples[0].outputs):
        if isinstance(first, torch.Tensor):
            expected = torch.cat([sample.outputs[index].flatten() for sample in samples])
            actual = torch.cat([each[index].flatten() for each in results])
            if first.is_floating_point():
                of_floats.append(_ratio(actual, expected))
            elif wrong := int((actual != expected).sum()):
                of_integers.append(10 * math.log10(len(expected) / wrong))
    return min(of_floats or of_integers, default=math.inf)


def _ratio(actual: torch.Tensor, expected: torch.Tensor) -> float:
    measurable = expected.abs() < 1e15  # Not masks, infinities or NaN.
    actual, expected = actual[measurable].double(), expected[measurable].double()
    noise = float((actual - expected).norm().nan_to_num(math.inf))
    if noise == 0:
        return math.inf
    # A common offset carries no information, unless it is nearly all that there is.
    signal = max(float((expected - expected.mean()).norm()), 0.05 * float(expected.norm()))
    return 20 * math.log10(signal / noise) if signal / noise else -math.inf
