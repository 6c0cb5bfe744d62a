"""One engine on one workload. This module runs inside the engine's own process."""

from collections.abc import Iterable
from typing import Any

from benchmarks.cache import cached
from benchmarks.case import Case
from benchmarks.engines import Engine, Role
from benchmarks.results import Result
from benchmarks.timing import steady_latency, timed


class Contestant:
    def __init__(self, engine: Engine, case: Case) -> None:
        self.engine = engine
        self.case = case
        self.prepared = engine.prepare(case)
        self.run = self.prepared.load()
        self.calls = [self._convert(call) for call in case.outline.calls]

    def accuracy(self) -> float:
        if self.engine.role is Role.SUBJECT:  # It changes from run to run; the others do not.
            return self._evaluate()
        name = f"{self.engine.label}-accuracy-{self.case.isa or 'native'}.pickle"
        return cached(self.case.folder / name, self._evaluate)

    def take_turn(self) -> float:
        """The seconds of one call or, where shapes vary, of one pass over all the calls."""
        if not self.case.outline.has_varying_shapes:
            return steady_latency(self.run, self.calls[0])
        run = self.prepared.load()  # A fresh engine pays for its first sight of each shape.
        return timed(lambda: [run(*call) for call in self.calls])

    def _evaluate(self) -> float:
        workload = self.case.workload
        targets = cached(self.case.folder / "targets.pickle", workload.targets)
        return workload.accuracy(
            lambda *inputs: self.run(*self._convert([tensor.numpy() for tensor in inputs])), targets
        )

    def _convert(self, arrays: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(map(self.prepared.from_numpy, arrays))


_current: Contestant  # Lives in the worker between the calls below.


def enter(engine: Engine, case: Case, with_accuracy: bool) -> Result:
    """Make the engine ready for its turns, and return all that is known before them."""
    global _current
    _current = Contestant(engine, case)
    return Result(
        engine.label,
        engine.role,
        accuracy=_current.accuracy() if with_accuracy and case.outline.metric else None,
        int8_share=_current.prepared.int8_share,
        quantize_seconds=_current.prepared.quantize_seconds,
    )


def take_turn() -> float:
    return _current.take_turn()
