"""qcore, with its default options."""

import copy
import time

import torch

import qcore
from benchmarks.case import Case
from benchmarks.engines import Prepared
from benchmarks.workloads import Workload


def quantize(workload: Workload, backend: str, data_free: bool) -> torch.nn.Module:
    if data_free:
        return qcore.quantize(workload.model, backend=backend, example_inputs=workload.example)
    return qcore.quantize(workload.model, backend=backend, calibration=workload.calibration)


def prepare(case: Case, backend: str, data_free: bool) -> Prepared:
    workload = case.workload
    start = time.perf_counter()
    quantized = quantize(workload, backend, data_free)
    seconds = time.perf_counter() - start

    def load() -> torch.nn.Module:
        # Where shapes vary, the original is never called, so no copy inherits a plan for one.
        return copy.deepcopy(quantized) if case.outline.has_varying_shapes else quantized

    return Prepared(load, torch.from_numpy, seconds, qcore.report(quantized).int8_share)
