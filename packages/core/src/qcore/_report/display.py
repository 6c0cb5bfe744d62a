"""A report as text and as HTML. Names come from models and files, and must stay mere text."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qcore._report.records import Report

_Table = list[tuple[str, ...]]
"""Its first row holds the headings."""

_TIME, _RATIO = "time", "alone in int8"
_WORST_SHOWN = 10


def as_text(report: Report) -> str:
    blocks = [list(_text_lines(table)) for table in _tables(report)]
    return "\n\n".join("\n".join(lines) for lines in (*blocks, _summary(report)))


def as_html(report: Report) -> str:
    summary = "<br>".join(map(html.escape, _summary(report)))
    tables = "".join(f"<table>{''.join(_html_rows(each))}</table>" for each in _tables(report))
    # These classes stop notebooks from reading a name with dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{summary}</p>{tables}</div>'


def _summary(report: Report) -> Iterator[str]:
    yield f"{_printable(report.backend)}: {report.int8_share:.1%} of multiply-adds in int8"
    if report.float_bytes:
        before, after = report.float_bytes, report.quantized_bytes
        yield f"size: {_size(before)} in float, {_size(after)} now ({after / before:.0%})"
    if report.snr_db is not None:
        yield f"accuracy: a signal-to-noise ratio of {report.snr_db:.1f} dB on calibration data"
    if report.seconds is not None:
        yield f"time: {_duration(report.seconds)} a call"


def _tables(report: Report) -> Iterator[_Table]:
    layers = report.layers
    yield _table(
        {
            "layer": [each.name for each in layers],
            "pattern": [each.pattern for each in layers],
            "dtype": [each.dtype for each in layers],
            "kernel": [each.kernel for each in layers],
            _TIME: ["" if each.seconds is None else _duration(each.seconds) for each in layers],
            "why float": [each.reason or "" for each in layers],
        }
    )
    if worst := report.damage[:_WORST_SHOWN]:
        yield _table(
            {
                "most harmful": [each.name or "(the model itself)" for each in worst],
                _RATIO: [f"{each.snr_db:.1f} dB" for each in worst],
            }
        )


def _table(columns: dict[str, list[str]]) -> _Table:
    filled = (
        [heading, *map(_printable, cells)] for heading, cells in columns.items() if any(cells)
    )
    return list(zip(*filled, strict=True)) or [("no layers",)]


def _text_lines(table: _Table) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, table[0], widths, strict=True)
        yield "  ".join(
            cell.rjust(width) if heading in (_TIME, _RATIO) else cell.ljust(width)
            for cell, heading, width in cells
        ).rstrip()


def _html_rows(table: _Table) -> Iterator[str]:
    sides = ["right" if heading in (_TIME, _RATIO) else "left" for heading in table[0]]
    for index, row in enumerate(table):
        tag = "td" if index else "th"
        cells = (
            f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        yield f"<tr>{''.join(cells)}</tr>"


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
