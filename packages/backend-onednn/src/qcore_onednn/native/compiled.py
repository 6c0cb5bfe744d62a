"""A finished plan, ready to run or to be timed."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from qcore.plugins import NonFiniteError
from qcore_onednn import _native
from qcore_onednn.native.plan import Label, Plan

_timings: ContextVar[list[tuple[Label, float]] | None] = ContextVar("timings", default=None)


@contextlib.contextmanager
def timed_steps() -> Iterator[list[tuple[Label, float]]]:
    """A list to which programs add the seconds of each of their steps."""
    steps: list[tuple[Label, float]] = []
    token = _timings.set(steps)
    try:
        yield steps
    finally:
        _timings.reset(token)


class Compiled:
    """It drops the plan itself, whose many objects would set off full garbage collections."""

    def __init__(self, plan: Plan, free_base: int) -> None:
        self._tables: list[int] = []
        self._labels = [step.label for step in plan.steps]
        self._program = plan.compile(free_base, self._tables)
        self.threads = plan.threads if any(step.tasks > 1 for step in plan.steps) else 1
        """How many it can keep busy."""

    def run(self, threads: int, addresses: list[int], batch: _native.Batch | None = None) -> None:
        if (record := _timings.get()) is not None:
            record += zip(self._labels, self._program.time(threads, addresses, batch), strict=True)
        elif not self._program.run(threads, addresses, batch):
            raise NonFiniteError
