"""Run the cases of a backend, one by one."""

import fnmatch
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch

from qcore._errors import QcoreError
from qcore._modes import plain_mode
from qcore._registry import Backend, load_backend
from qcore.testing._cases import Case, all_cases, default_cases
from qcore.testing._checks import CHECKS
from qcore.testing._compare import NonconformityError
from qcore.testing._subject import Subject


@dataclass(frozen=True)
class Outcome:
    case: str
    status: Literal["passed", "declined", "failed"]
    """A declined case has the right results, but a mapping left a layer in float."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status:8}  {self.case}" + (f": {self.detail}" if self.detail else "")


def run(backend: str, *, only: str | None = None) -> Iterator[Outcome]:
    """Check each op that the backend declares, and a sample of its patterns if they are many.

    Args:
        only: A glob that picks from all cases by name instead. "*" runs every one.
    """
    loaded = load_backend(backend)
    if only is None:
        cases = default_cases(loaded)
    else:
        cases = [case for case in all_cases(loaded) if fnmatch.fnmatchcase(case.name, only)]
    if not cases:
        raise QcoreError(
            f"The backend {backend!r} has no case that matches {only or '*'!r}. Cases are named "
            "after the ops and patterns that it declares, as in 'linear/calibrated'."
        )
    return (_run_case(loaded, case) for case in cases)


def _run_case(backend: Backend, case: Case) -> Outcome:
    with plain_mode(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        try:
            subject = Subject(backend, case)
            for check in CHECKS:
                check(subject)
        except NonconformityError as problem:
            return Outcome(case.name, "failed", str(problem))
        except Exception:
            return Outcome(case.name, "failed", traceback.format_exc())
    reasons = [f"{reason} ({', '.join(names)})" for reason, names in subject.declined.items()]
    return Outcome(case.name, "declined" if reasons else "passed", "; ".join(reasons))
