"""Sums and bounds per channel of each sample, in parts that threads can share."""

from qcore_onednn.native import layout
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import Matrix

_ROWS_PER_PART = 24
_MOST_PARTS = 16


def partial_results(
    plan: Plan, source: Matrix, batch: int, finds_bounds: bool
) -> tuple[Matrix, int]:
    """A float row per part of each sample (two for bounds), and the number of parts."""
    rows = source.rows // batch
    # By the image alone, so that a float sum depends on neither the batch nor the threads.
    parts = min(_MOST_PARTS, 1 << (max(rows // _ROWS_PER_PART, 1).bit_length() - 1))
    target = layout.new_matrix((batch, source.columns, parts * (1 + finds_bounds), 1), 1, None)
    sizes = {"batch": batch, "rows": rows, "columns": source.columns, "parts": parts}
    tasks = plan.tasks_for(source.rows * source.columns / 6, batch * parts)
    plan.add(
        "Reduce",
        {
            "input": source.fields(),
            "output": target.fields(),
            "finds_bounds": finds_bounds,
            **sizes,
        },
        tasks=tasks,
        reads=[source.anywhere() if batch * parts % tasks else source.by_rows()],
        writes=[target.value.by_samples()],
        shape=source.value.shape,
        scratch_bytes=2 * 4 * (source.columns + plan.kernels.lanes),
    )
    return target, parts
