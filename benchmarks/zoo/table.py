"""The results as Markdown."""

from collections.abc import Iterable
from statistics import geometric_mean

from benchmarks.machine import cpu_name
from benchmarks.zoo.catalog import SPECIMENS
from benchmarks.zoo.results import MODES, Measurement, Result

_MOSTLY_INT8 = 0.9
_HEADINGS = ("Model", "Captured", "int8 share", "SNR, dB", "Speed-up", "Reduced by")


def markdown(results: dict[str, Result]) -> str:
    rows = [row(name, results[name]) for name in SPECIMENS if name in results]
    table = [_line(_HEADINGS), _line(["---"] * len(_HEADINGS)), *rows]
    return "\n".join([*_summary(list(results.values())), "", *table, ""])


def row(name: str, result: Result) -> str:
    measured = result.measurements.values()
    reduction = SPECIMENS[name].reduction
    return _line(
        [
            " ".join([name, *(f"**{failure}**" for failure in result.failures)]),
            " / ".join(dict.fromkeys(map(_capture, measured))),
            " / ".join(f"{each.int8_share:.2f}" for each in measured),
            " / ".join(f"{each.snr_db:.0f}" for each in measured),
            " / ".join(f"{each.speedup:.1f}" for each in measured),
            reduction and f"`{reduction}`",
        ]
    )


def _summary(results: list[Result]) -> Iterable[str]:
    failed = sum(bool(result.failures) for result in results)
    minutes = sum(result.seconds for result in results) / 60
    yield f"{len(results)} models in {minutes:.1f} minutes on {cpu_name()}. Failures: {failed}.\n"
    for mode in MODES:
        if measured := [each.measurements[mode] for each in results if not each.crash]:
            yield (
                f"- {mode.capitalize()}: {sum(each.is_whole for each in measured)} captured whole, "
                f"{sum(each.int8_share > _MOSTLY_INT8 for each in measured)} with an int8 share "
                f"above {_MOSTLY_INT8}, and a geometric mean speed-up of "
                f"{geometric_mean(each.speedup for each in measured):.1f}."
            )


def _capture(measured: Measurement) -> str:
    return "whole" if measured.is_whole else f"parts: {len(measured.parts)}"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
