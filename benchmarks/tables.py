"""Prints a run's results."""

from statistics import geometric_mean

from benchmarks.display import cell, console, new_table, share_of_peak
from benchmarks.engines import Role
from benchmarks.results import Contest, Run

_ACCURACY_FORMATS = {"top-1": "{:.1f}", "cosine": "{:.4f}"}
_RIVALS = {"vs float": Role.BASELINE, "vs fastest peer": Role.PEER}


def print_contest(contest: Contest, run: Run) -> None:
    table = new_table(
        f"{contest.workload}: {contest.multiply_adds / 1e6:,.1f} million multiply-adds",
        ["engine"],
        ["ms", *_RIVALS, "of peak", contest.metric or "accuracy", "int8 share", "quantize, s"],
    )
    for result in contest.results:
        if result.failure:
            table.add_row(result.engine, "failed")
            continue
        table.add_row(
            result.engine,
            _milliseconds(result.seconds),
            *(cell(contest.speedup(result, role), "{:.2f}x") for role in _RIVALS.values()),
            share_of_peak(contest.multiply_adds, result.seconds, run.threads, run.peak_per_core),
            cell(result.accuracy, _ACCURACY_FORMATS[contest.metric]) if contest.metric else "",
            cell(result.int8_share, "{:.3f}"),
            cell(result.quantize_seconds, "{:.1f}"),
            style="bold" if result.role is Role.SUBJECT else None,
        )
    console.print(table)
    for result in contest.results:
        if result.failure:
            console.print(f"{result.engine} failed: {result.failure}\n")


def print_geometric_means(run: Run) -> None:
    for header, role in _RIVALS.items():
        table = new_table(f"Geometric mean {header}", ["engine"], ["speed-up", "workloads"])
        for engine, speedups in run.speedups(role).items():
            table.add_row(
                engine,
                f"{geometric_mean(speedups.values()):.2f}x",
                f"{len(speedups)} of {len(run.contests)}",
            )
        if table.row_count:
            console.print(table)


def _milliseconds(seconds: float) -> str:
    """To four significant digits or more, and never with an exponent."""
    return f"{seconds * 1e3:.0f}" if seconds >= 1 else f"{seconds * 1e3:#.4g}"
