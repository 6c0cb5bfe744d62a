"""Keep OpenMP's threads off the cores that QNNPACK's own pool needs.

After each parallel region, OpenMP's workers spin for milliseconds. One add between two
convolutions would thus halve the speed of the second, which costs far more than a serial add.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn


def leave_cores_to_qnnpack(model: fx.GraphModule) -> fx.GraphModule:
    """Run the int8 modules without OpenMP. Float layers keep all of their threads."""
    if torch.backends.openmp.is_available():
        for node in model.graph.find_nodes(op="call_module"):
            module = model.get_submodule(node.target)
            if module is not node.meta["reference"]:
                model.add_module(node.target, WithoutOpenMp(module))
    return model


class WithoutOpenMp(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *tensors: torch.Tensor, **options: Any) -> torch.Tensor:
        threads, set_threads = torch.get_num_threads(), _omp_set_num_threads()
        set_threads(1)
        try:
            return self.module(*tensors, **options)
        finally:
            set_threads(threads)


@functools.cache
def _omp_set_num_threads() -> Callable[[int], None]:
    """It affects the calling thread alone. `torch.set_num_threads` would shrink QNNPACK's pool."""
    return ctypes.PyDLL(torch._C.__file__).omp_set_num_threads
