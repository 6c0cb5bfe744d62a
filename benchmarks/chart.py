"""Draw qcore's speed against the fastest peer, from the file that `--json` wrote."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.engines import Role
from benchmarks.results import Run

MEAN = "geometric mean"
GROUP_HEIGHT = 0.8  # Of the distance from one workload to the next.


def qcore_speedups(run: Run) -> dict[str, dict[str, float]]:
    ours = {r.engine for c in run.contests for r in c.results if r.role == Role.SUBJECT}
    return {
        engine: speedups | {MEAN: geometric_mean(speedups.values())}
        for engine, speedups in run.speedups(over=Role.PEER).items()
        if engine in ours
    }


def draw(run: Run, series: dict[str, dict[str, float]]) -> Figure:
    rows = [*(contest.workload for contest in run.contests), MEAN]
    figure = Figure(figsize=(7, 1.2 + len(rows) * (0.1 + 0.16 * len(series))), layout="constrained")
    axes = figure.subplots()
    height = GROUP_HEIGHT / len(series)
    for index, (engine, speedups) in enumerate(series.items()):
        offset = (index + 0.5) * height - GROUP_HEIGHT / 2
        positions = [rows.index(workload) + offset for workload in speedups]
        bars = axes.barh(positions, list(speedups.values()), height, label=engine)
        axes.bar_label(bars, fmt="{:.2f}x", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--", label="fastest peer")
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.set_xlabel("times as fast as the fastest peer")
    axes.set_title(run.conditions, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("output", type=Path, metavar="OUT.svg")
    args = parser.parse_args()
    run = Run.load(args.results)
    series = qcore_speedups(run)
    if not series:
        parser.error(f"{args.results} has no workload that both qcore and a peer finished")
    draw(run, series).savefig(args.output)


if __name__ == "__main__":
    main()
