"""What the engines outside PyTorch share: an ONNX export, quantized once into the cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.cache import cached
from benchmarks.case import Case
from benchmarks.quiet import quiet
from benchmarks.timing import timed

if TYPE_CHECKING:
    from benchmarks.workloads import Workload

# The first with an Attention operator. Both peers fail to fuse the older, spelled-out form.
ATTENTION_OPSET = 23


def build_once(case: Case, target: Path, quantize: Callable[[Workload, Path, Path], None]) -> float:
    """Have `quantize` make `target` from the float export. Return the seconds that both took."""

    @quiet()
    def build() -> float:
        source = case.folder / "float.onnx"
        export_seconds = cached(source.with_suffix(".pickle"), lambda: _export(case, source))
        return export_seconds + timed(partial(quantize, case.workload, source, target))

    return cached(target.with_suffix(".pickle"), build)


def _export(case: Case, path: Path) -> float:
    import torch

    workload = case.workload
    return timed(
        lambda: torch.onnx.export(
            workload.model,
            workload.example,
            path,
            dynamic_shapes=workload.dynamic_shapes,
            opset_version=ATTENTION_OPSET if workload.family == "transformer" else None,
            external_data=False,
        )
    )
