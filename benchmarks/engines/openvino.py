"""OpenVINO, quantized by NNCF."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import openvino

from benchmarks.case import Case
from benchmarks.engines import Prepared, Runner
from benchmarks.engines.exported import build_once

if TYPE_CHECKING:
    from benchmarks.workloads import Workload


def prepare(case: Case) -> Prepared:
    path = case.folder / "openvino.xml"
    seconds = build_once(case, path, _quantize)
    return Prepared(lambda: _load(path, case), np.asarray, seconds)


def _quantize(workload: Workload, source: Path, target: Path) -> None:
    import nncf

    batches = [[tensor.numpy() for tensor in batch] for batch in workload.calibration]
    quantized = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(batches),
        subset_size=len(batches),
        model_type=nncf.ModelType.TRANSFORMER if workload.family == "transformer" else None,
    )
    openvino.save_model(quantized, target, compress_to_fp16=False)


def _load(path: Path, case: Case) -> Runner:
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": case.threads}
    if case.outline.has_varying_shapes or case.isa:
        # It defaults to a CPU's bfloat16, which is slower when shapes vary, and fails under a cap.
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
