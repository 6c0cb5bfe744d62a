"""torchao's PT2E quantization, compiled by Inductor."""

import time

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from benchmarks.case import Case
from benchmarks.engines import Prepared
from benchmarks.quiet import quiet


@quiet()
def prepare(case: Case) -> Prepared:
    workload = case.workload
    torch.compiler.reset()  # Forget the last workload: its shapes would make this one's dynamic.
    # Inductor picks int8 kernels only for frozen weights. Its C++ wrapper saves call overhead.
    torch._inductor.config.freezing = True
    torch._inductor.config.cpp_wrapper = True

    start = time.perf_counter()
    program = torch.export.export(
        workload.model, workload.example, dynamic_shapes=workload.dynamic_shapes
    )
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    module = program.module(check_guards=False)
    module.graph.eliminate_dead_code()  # The quantizer trips over unread layers, such as a pooler.
    observed = prepare_pt2e(module, quantizer)
    for batch in workload.calibration:
        observed(*batch)
    compiled = torch.compile(convert_pt2e(observed), dynamic=workload.dynamic_shapes is not None)
    # Compiling happens at the first call. It counts as quantizing, and no round repeats it.
    compiled(*workload.example)
    return Prepared(lambda: compiled, torch.from_numpy, time.perf_counter() - start)
