"""Run single reference modules on the native kernels, and a plain oracle to compare with."""

import itertools

import numpy as np
import torch
from torch import fx

from qcore.plugins import Epilogue, Geometry, Grid, Layer
from qcore_onednn.native import isa
from qcore_onednn.native.kernels import kernels_for
from qcore_onednn.native.program import NativeProgram


def run_native(step, *inputs, options=(), threads=1):
    """Run a module or an ATen operator. Fails, rather than fall back, if no plan serves it."""
    graph = fx.Graph()
    places = tuple(graph.placeholder(f"x{i}") for i in range(len(inputs)))
    if isinstance(step, torch.nn.Module):
        call = graph.call_module("step", places)
        call.meta["reference"] = step
    else:
        call = graph.call_function(step, (*places, *options))
    call.meta["example"] = torch.float32, inputs[0].shape
    graph.output((call,))
    kernels = isa.best_kernels()
    mapped = fx.GraphModule({"step": torch.nn.Module()}, graph)
    program = NativeProgram(mapped, kernels_for([call], kernels), kernels, around=None)
    torch.set_num_threads(threads)
    try:
        return program(*inputs)[0]
    finally:
        torch.set_num_threads(1)


def grid(channels=1, axis=None, scale=0.05, zero_point=None):
    """Random, and per channel if it has an axis."""
    count = 1 if axis is None else channels
    zeros = torch.randint(256, (count,)) if zero_point is None else torch.full((count,), zero_point)
    return Grid(scale * (0.5 + torch.rand(count)), zeros.float(), axis, 255)


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def layer(weight_shape, geometry=None, input=None, epilogue=None, **overrides):
    """With random weights, and by default the bare integer sums as its output."""
    geometry, rank = geometry or Geometry(), len(weight_shape) - 2
    fields = {
        "name": "layer",
        "op": f"conv{'_transpose' * geometry.transposed}{rank}d" if rank else "linear",
        "weight": torch.randint(-127, 128, weight_shape, dtype=torch.int8),
        "scale": torch.ones(weight_shape[0]),
        "bias": torch.zeros(weight_shape[0]),
        "input_multiplier": None,
        "limit": 255,
        "output_range": None,
        "multiply_adds": 0,
    }
    return Layer(
        geometry=geometry, input=input, epilogue=epilogue or Epilogue(), **fields | overrides
    )


def integer_convolution(x, zero_point, weight, geometry):
    """One tap at a time, in int64. Both tensors are (count, channels, height, width)."""
    centred = x.numpy().astype(np.int64) - zero_point.long().numpy().reshape(-1, 1, 1)
    padded = np.pad(centred, [(0, 0), (0, 0), *((pad, pad) for pad in geometry.padding)])
    filters = weight.numpy().astype(np.int64)
    filters = filters.reshape(geometry.groups, -1, *filters.shape[1:])
    padded = padded.reshape(len(x), geometry.groups, -1, *padded.shape[2:])
    total = 0
    for taps in itertools.product(*map(range, weight.shape[2:])):
        window = [
            slice(tap * dilation, size - (kernel - 1 - tap) * dilation, stride)
            for tap, kernel, size, stride, dilation in zip(
                taps,
                weight.shape[2:],
                padded.shape[3:],
                geometry.stride,
                geometry.dilation,
                strict=True,
            )
        ]
        total += np.einsum("ngihw,goi->ngohw", padded[(..., *window)], filters[(..., *taps)])
    return torch.from_numpy(total).flatten(1, 2)


def assert_matches(actual, expected):
    """Equal but for float rounding, which may move a few uint8 values by one step."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype != torch.uint8:
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        return
    steps = (actual.int() - expected.int()).abs()
    assert steps.max() <= 1
    assert steps.sum() <= 2 + 0.01 * steps.numel()
