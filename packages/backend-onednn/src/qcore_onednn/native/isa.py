"""Choose the compiled kernels for this CPU."""

import timeit

from qcore_onednn import _native, settings


def best_kernels() -> _native.Kernels:
    rank = settings.INSTRUCTION_SETS.index
    allowed = rank(settings.max_isa())
    return [each for each in _native.supported_kernels() if rank(each.name) <= allowed][-1]


def instruction_set() -> str:
    """The path that models lowered from now on will take."""
    return best_kernels().name


def peak_multiply_adds() -> float:
    """Per second on one core, in a loop of nothing but dot products."""
    kernels, iterations = best_kernels(), 1_000_000
    seconds = min(timeit.repeat(lambda: kernels.exercise(iterations), number=1, repeat=10))
    return kernels.exercise(iterations) / seconds
