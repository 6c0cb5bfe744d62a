"""torch.roll, as a copy of each block to its new place."""

import itertools
from collections.abc import Sequence

from qcore.plugins import UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Value


def roll(plan: Plan, value: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    rank = len(value.shape)
    if len(dims) != len(shifts) or not all(-rank <= dim < rank for dim in dims):
        raise UnsupportedError("it has no axis for each shift")
    totals = [0] * rank
    for dim, shift in zip(dims, shifts, strict=True):
        totals[dim] += shift
    result = Value.new(value.shape, value.dtype, layout.natural_axis(value))
    for pieces in itertools.product(*map(_pieces, value.shape, totals)):
        source, target = zip(*pieces, strict=True)
        layout.copy(plan, value.viewed(value.layout[source]), result.viewed(result.layout[target]))
    return result


def _pieces(size: int, shift: int) -> list[tuple[slice, slice]]:
    """Where each run along one axis comes from, and where it goes."""
    shift %= size
    ahead = slice(size - shift), slice(shift, size)
    return [ahead, (slice(size - shift, size), slice(shift))] if shift else [ahead]
