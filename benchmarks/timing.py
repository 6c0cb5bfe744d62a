"""The stopwatch."""

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

TURN_SECONDS = 0.1
WARM_UP_SECONDS = 0.01
IDLE_PROBE_SECONDS = 0.015
MAX_IDLE_PROBES = 60


def timed(action: Callable[[], object]) -> float:
    """The seconds that `action` takes."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def steady_latency(run: Callable[..., object], inputs: Sequence[Any]) -> float:
    """The median seconds of a call, once the threads are awake and the caches warm."""
    _repeat(run, inputs, WARM_UP_SECONDS)
    return statistics.median(_repeat(run, inputs, TURN_SECONDS))


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The median of the rounds' ratios, in which the machine's drift cancels out."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def wait_until_idle() -> None:
    """Sleep until this process's threads stop spinning, so that they slow no other engine."""
    for _ in range(MAX_IDLE_PROBES):
        busy_before = time.process_time()
        time.sleep(IDLE_PROBE_SECONDS)
        if time.process_time() - busy_before < IDLE_PROBE_SECONDS / 10:
            return


def _repeat(run: Callable[..., object], inputs: Sequence[Any], seconds: float) -> list[float]:
    ticks = [time.perf_counter()]
    while ticks[-1] - ticks[0] < seconds:
        run(*inputs)
        ticks.append(time.perf_counter())
    return [end - start for start, end in pairwise(ticks)]
