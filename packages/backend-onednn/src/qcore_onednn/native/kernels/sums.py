"""Sums and means of floats, in the forms that torch is slow at on channels-last tensors."""

import functools
from collections.abc import Callable, Sequence

from qcore.plugins import UnsupportedError
from qcore_onednn.native import layout
from qcore_onednn.native.kernels import elementwise, resample
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Value

_MOST_TERMS = 4


def kernel_for(
    example: Sequence[int], dims: Sequence[int], averages: bool
) -> Callable[..., Value] | None:
    """`example` is the input's shape on the example call."""
    rank = len(example)
    # A sum over tokens belongs to their program, which leaves out the padding.
    if rank < (3 if averages else 4):
        return None
    match [axis for axis in range(rank) if axis not in dims and axis - rank not in dims]:
        case [0, channels] if rank > 3 or channels == 2:
            return functools.partial(_over_positions, channels, averages)
    is_short = len(dims) == 1 and 1 < example[dims[0]] <= _MOST_TERMS
    return _term_by_term if is_short and not averages else None


def _over_positions(
    axis: int, averages: bool, plan: Plan, value: Value, dim: list[int], keepdim: bool, dtype: None
) -> Value:
    source = layout.as_matrix(plan, value.viewed(value.layout.movedim(axis, 1)), 1, None)
    result = resample.sum_rows(plan, source, Finish(), averages)
    kept = [size if each in (0, axis) else 1 for each, size in enumerate(value.shape)]
    return result.viewed(result.layout.view(kept if keepdim else (kept[0], kept[axis])))


def _term_by_term(plan: Plan, value: Value, dim: list[int], keepdim: bool, dtype: None) -> Value:
    terms = [value.viewed(each) for each in value.layout.unbind(dim[0])]
    if not 1 < len(terms) <= _MOST_TERMS:
        raise UnsupportedError("it has a single term, or many")
    add = functools.partial(elementwise.apply, None, Finish(arithmetic="add"), plan)
    total = functools.reduce(add, terms)
    return total.viewed(total.layout.unsqueeze(dim[0])) if keepdim else total
