"""Sums, bounds and moments per channel of each sample, in parts that threads can share."""

from qcore_onednn._native import Statistic
from qcore_onednn.native import layout
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Matrix

_ROWS_PER_PART = 24
_MOST_PARTS = 16


def partial_results(
    plan: Plan, source: Matrix, batch: int, statistic: Statistic
) -> tuple[Matrix, int]:
    """A float row per part of each sample (two, unless they are sums), and the number of parts."""
    rows = source.rows // batch
    # By the image alone, so that a float sum depends on neither the batch nor the threads.
    parts = min(_MOST_PARTS, 1 << (max(rows // _ROWS_PER_PART, 1).bit_length() - 1))
    numbers = 1 if statistic == Statistic.sum else 2
    target = layout.new_matrix((batch, source.columns, parts * numbers, 1), 1, None)
    sizes = {"batch": batch, "rows": rows, "columns": source.columns, "parts": parts}
    tasks = plan.tasks_for(source.rows * source.columns / 6, batch * parts)
    plan.add(
        "Reduce",
        {
            "input": source.fields(),
            "output": target.fields(),
            "statistic": statistic,
            **sizes,
        },
        tasks=tasks,
        reads=[source.anywhere() if batch * parts % tasks else source.by_rows()],
        writes=[target.value.by_samples()],
        shape=source.value.shape,
        scratch_bytes=2 * 4 * (source.columns + plan.kernels.lanes),
    )
    return target, parts
