"""Derive the cases from what a backend declares."""

import random
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from qcore import plugins
from qcore._registry import Backend

_ENOUGH_FUSIONS = 20


@dataclass(frozen=True)
class Case:
    pattern: str
    """An op, or a fusion pattern."""
    calibrated: bool

    @property
    def name(self) -> str:
        return f"{self.pattern}/{'calibrated' if self.calibrated else 'dynamic'}"

    @property
    def ops(self) -> list[str]:
        return self.pattern.split("+")


def all_cases(backend: Backend) -> list[Case]:
    return _op_cases(backend) + _cases_of(backend, backend.patterns)


def default_cases(backend: Backend) -> list[Case]:
    """A backend may declare hundreds of patterns. Those that show something new come first."""
    fusions = _cases_of(backend, backend.patterns)
    random.Random(0).shuffle(fusions)
    seen: set[Hashable] = set()
    novel: list[Case] = []
    others: list[Case] = []
    for case in fusions:
        (others if _traits(case) <= seen else novel).append(case)
        seen |= _traits(case)
    sample = (novel + others)[: max(len(novel), _ENOUGH_FUSIONS)]
    return _op_cases(backend) + sorted(sample, key=lambda case: case.name)


def _op_cases(backend: Backend) -> list[Case]:
    return _cases_of(backend, {*backend.config.ops, *backend.config.dynamic_ops})


def _cases_of(backend: Backend, patterns: Iterable[str]) -> list[Case]:
    modes = {True: backend.config.ops, False: backend.config.dynamic_ops}
    cases = (Case(pattern, calibrated) for pattern in sorted(patterns) for calibrated in modes)
    return [case for case in cases if case.ops[0] in modes[case.calibrated]]


def _traits(case: Case) -> set[Hashable]:
    """Each op in the pattern, and its outline in this mode."""
    head, *stages = case.ops
    outline = ("activation" if stage in plugins.ACTIVATIONS else stage for stage in stages)
    return {("head", head), *stages, (head in plugins.LAYERS, *outline, case.calibrated)}
