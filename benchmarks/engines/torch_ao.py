"""`torch.ao.quantization`: FX graph mode, or `quantize_dynamic` for run-time scales."""

import copy
import time

import torch
from torch.ao import quantization
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

from benchmarks.case import Case
from benchmarks.engines import Prepared
from benchmarks.quiet import quiet
from benchmarks.workloads import Workload


@quiet()
def prepare(case: Case, backend: str, dynamic: bool) -> Prepared:
    workload = case.workload
    torch.backends.quantized.engine = backend
    start = time.perf_counter()
    if dynamic:
        quantized = quantization.quantize_dynamic(workload.model)
    else:
        quantized = _quantize_graph(workload, backend)
    return Prepared(lambda: quantized, torch.from_numpy, time.perf_counter() - start)


def _quantize_graph(workload: Workload, backend: str) -> torch.nn.Module:
    qconfigs = quantization.get_default_qconfig_mapping(backend)
    observed = prepare_fx(copy.deepcopy(workload.model), qconfigs, workload.example)
    for batch in workload.calibration:
        observed(*batch)
    return convert_fx(observed)
