"""The look that all the benchmarks' tables share."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

# A pipe has no width to fit, and a table folded to 80 columns is hard to read.
console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def new_table(title: str, labels: Sequence[str], figures: Sequence[str]) -> Table:
    """A table with the columns `labels` set left, then the columns `figures` set right."""
    return Table(
        *labels,
        *(Column(header, justify="right") for header in figures),
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )


def cell(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def share_of_peak(multiply_adds: int, seconds: float, threads: int, peak: float | None) -> str:
    """The cell for work done in `seconds`, against `threads` cores that each reach `peak`."""
    if not (peak and multiply_adds and seconds):
        return ""
    return f"{multiply_adds / (seconds * threads * peak):.0%}"
