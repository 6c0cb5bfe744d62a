"""Time a call, and each layer within it."""

import copy
import functools
import statistics
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from qcore._calibrate.run import reroute
from qcore._capture.calls import Call
from qcore._report.layers import Place
from qcore._runtime.executable import Executable
from qcore._runtime.tiers import Tiers
from qcore.plugins import time_nodes

_BUDGET_SECONDS = 0.5
_FEWEST_RUNS, _MOST_RUNS = 3, 200

_Times = defaultdict[Place, float]


def stand_in(tiers: Tiers) -> nn.Module:
    """A module that runs like the model, and whose hooks and state are its own."""
    if tiers.tree is not None:
        shared = *tiers.tree.parameters(), *tiers.parts.values()
        return copy.deepcopy(tiers.tree, {id(each): each for each in shared})
    model = nn.Module()
    model.forward = tiers.root
    return model


def time_call(tiers: Tiers, call: Call) -> float:
    model = stand_in(tiers)
    return statistics.median(_repeat(functools.partial(call.copy().run, model)))


def time_layers(tiers: Tiers, places: Iterable[Place], call: Call) -> dict[Place, float]:
    """The median seconds of the layers that ran, and that their backend can tell apart."""
    model, call = stand_in(tiers), call.copy()
    times: _Times = defaultdict(float)
    for path, part in tiers.parts.items():
        run = functools.partial(_run_graph, part.executable, times)
        reroute(model.get_submodule(path), part.captured, run)
    for place in places:
        if isinstance(place, str):
            module = model.get_submodule(place)
            module.forward = functools.partial(_run_python, module.forward, place, times)
    runs: list[dict[Place, float]] = []

    def run_once() -> None:
        times.clear()
        call.run(model)
        runs.append(dict(times))

    _repeat(run_once)
    return {place: statistics.median(run.get(place, 0) for run in runs[1:]) for place in times}


def _repeat(function: Callable[[], object]) -> list[float]:
    function()  # A first call plans and packs.
    count = int(_BUDGET_SECONDS / timeit.timeit(function, number=1))
    return timeit.repeat(function, number=1, repeat=min(max(count, _FEWEST_RUNS), _MOST_RUNS))


def _run_graph(executable: Executable, times: _Times, *inputs: torch.Tensor) -> Any:
    for node, seconds in time_nodes(executable.module, *inputs):
        if "unit" in node.meta:
            times[node.meta["unit"]] += seconds
    return executable.run(*inputs)


def _run_python(
    forward: Callable[..., Any], path: str, times: _Times, /, *args: Any, **kwargs: Any
) -> Any:
    start = time.perf_counter()
    result = forward(*args, **kwargs)
    times[path] += time.perf_counter() - start
    return result
