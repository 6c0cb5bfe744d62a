"""ONNX Runtime, with calibrated or with run-time scales."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from benchmarks.case import Case
from benchmarks.engines import Prepared, Runner
from benchmarks.engines.exported import build_once

if TYPE_CHECKING:
    from benchmarks.workloads import Workload

# In a transformer, quantizing more than these is slower, and ruins the attention mask.
_PRODUCTS = ["Conv", "Gemm", "MatMul"]


def prepare(case: Case, dynamic: bool) -> Prepared:
    path = case.folder / f"onnxruntime-{'dynamic' if dynamic else 'static'}.onnx"
    seconds = build_once(case, path, partial(_quantize, dynamic=dynamic))
    return Prepared(lambda: _load(path, case.threads), np.asarray, seconds)


def _quantize(workload: Workload, source: Path, target: Path, dynamic: bool) -> None:
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    # The quantizer transposes some weights, and then trips over the shapes recorded for them.
    del model.graph.value_info[:]
    if dynamic:
        operators = ["MatMul", "LSTM"]  # Its convolution with run-time scales is slower than float.
        quantization.quantize_dynamic(model, target, operators, per_channel=True)
        return

    names = [value.name for value in model.graph.input]
    feeds = (
        {name: tensor.numpy() for name, tensor in zip(names, batch, strict=True)}
        for batch in workload.calibration
    )
    quantization.quantize_static(
        model,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=_PRODUCTS if workload.family == "transformer" else None,
    )


def _load(path: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    outputs = [session.get_outputs()[0].name]
    return lambda *inputs: session.run(outputs, dict(zip(names, inputs, strict=True)))[0]
