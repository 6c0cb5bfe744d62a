"""Cut a batch into groups of samples, each of which goes through all the layers in turn."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

# Enough to pay for reading the weights once more, and few enough to stay in a core's cache.
_FEWEST_TOKENS_ALONE = 96
_MOST_TOKENS_PER_THREAD = 256
_MOST_IMBALANCE = 1.1


class Groups(NamedTuple):
    """As in `Batch` of csrc/executor.h."""

    starts: list[int]
    firsts: list[int]
    is_split: bool

    @property
    def most_tokens(self) -> int:
        return max(self.starts[b] - self.starts[a] for a, b in itertools.pairwise(self.firsts))


def group(lengths: Sequence[int], threads: int) -> Groups:
    """Threads that can take equal shares of whole samples never have to wait for each other."""
    starts = [0, *itertools.accumulate(lengths)]
    total = starts[-1]
    if each := min(total // _FEWEST_TOKENS_ALONE, len(lengths)) // threads:
        firsts = _cut(starts, each * threads)
        loads = [starts[b] - starts[a] for a, b in itertools.pairwise(firsts[::each])]
        if max(loads) * threads <= _MOST_IMBALANCE * total:
            return Groups(starts, firsts, is_split=True)
    count = math.ceil(total / (_MOST_TOKENS_PER_THREAD * threads))
    return Groups(starts, sorted(set(_cut(starts, count))), is_split=False)


def _cut(starts: list[int], count: int) -> list[int]:
    """The samples nearest to equal distances."""
    middles = [(a + b) / 2 for a, b in itertools.pairwise(starts)]
    return [bisect.bisect(middles, starts[-1] * index / count) for index in range(count + 1)]
