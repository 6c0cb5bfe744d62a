"""Lets the engines take turns on one workload."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

from benchmarks import contestant
from benchmarks.case import Case
from benchmarks.engines import Engine, Role
from benchmarks.results import Contest, Result
from benchmarks.worker import Workers

ROUNDS = 10
ROUNDS_OF_WHOLE_PASSES = 3
SETUP_WORKER = "setup"


def hold_contest(
    case: Case, engines: Sequence[Engine], workers: Workers, rounds: int | None, with_accuracy: bool
) -> Contest:
    outline = workers.call(SETUP_WORKER, attrgetter("outline"), case)
    results: dict[str, Result] = {}
    for engine in engines:
        if engine.suits(outline):
            results[engine.label] = Result(engine.label, engine.role)
            with _recording_failure(results[engine.label]):
                results[engine.label] = workers.call(
                    engine.label, contestant.enter, engine, case, with_accuracy
                )

    for _ in range(rounds or (ROUNDS_OF_WHOLE_PASSES if outline.has_varying_shapes else ROUNDS)):
        for label, result in results.items():
            if not result.failure:
                with _recording_failure(result):
                    result.rounds.append(workers.call(label, contestant.take_turn))
    return Contest(case.name, outline.multiply_adds, outline.metric, list(results.values()))


def cause_of(error: Exception) -> str:
    """An error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


@contextmanager
def _recording_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        result.failure = cause_of(error)
        if result.role is Role.SUBJECT:  # Ours to debug.
            traceback.print_exception(error)
