"""Find few layers that are enough, with few trials."""

import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

from qcore._progress import progress

T = TypeVar("T")


def shortest_prefix(ranking: Sequence[T], is_enough: Callable[[Sequence[T]], bool]) -> Sequence[T]:
    """The fewest leading items that are enough, given that none are not. All, if no fewer are."""
    # The answer tends to be small, so we double up to it before we bisect.
    low, high = 1, 1
    while high < len(ranking) and not is_enough(ranking[:high]):
        low, high = high + 1, min(2 * high, len(ranking))
    counts = range(high + 1)
    return ranking[: bisect.bisect(counts, False, low, high, key=lambda n: is_enough(ranking[:n]))]


def without_passengers(prefix: Sequence[T], is_enough: Callable[[Sequence[T]], bool]) -> list[T]:
    """Drop each item of a shortest prefix that the others are enough without."""
    kept = list(prefix)
    for item in progress(prefix[-2::-1], "Returning layers to int8", "layer"):
        if is_enough(others := [each for each in kept if each != item]):
            kept = others
    return kept
