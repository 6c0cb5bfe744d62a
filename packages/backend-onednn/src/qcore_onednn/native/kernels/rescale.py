"""Fold a linear epilogue into a layer's scales, so that all of it runs in registers."""

import math

import torch

from qcore.plugins import Layer
from qcore_onednn._native import Activation
from qcore_onednn.native.kernels.epilogue import Finish
from qcore_onednn.native.tables import Fields, Table, per_channel

LONGEST_SHALLOW_SUM = 256
"""Of this many products, the highest sum and the lowest lie less than 2^23 apart."""

_BITS_OF_TWO_TO_23 = 0x4B000000
_SHIFTS_TO_TRY = 256
_MOST_STEPS_OF_ERROR = 0.05
_WIDEST_WRITE = 64


def folded(finish: Finish, layer: Layer, offset: torch.Tensor, is_shallow: bool) -> Fields | None:
    """The fields of a `Rescale`, if the epilogue has such a form."""
    is_linear = finish.activation is Activation.clamp
    adds_bytes = finish.arithmetic == "add" and finish.operand and not finish.operand_last
    if not finish.output or not is_linear or (finish.arithmetic and not adds_bytes):
        return None
    channels = len(offset)
    step = per_channel(finish.output.scale, channels).double()
    zero = per_channel(finish.output.zero_point, channels)
    low, high = (
        (bound / step + zero).round().clamp(0, 255) for bound in (finish.alpha, finish.beta)
    )
    scale, bias, tables = layer.scale / step, layer.bias / step + zero, {}
    largest = scale.abs() * 255 * 127 * layer.weight[0].numel() + bias.abs()
    if finish.operand:
        operand_scale = per_channel(finish.operand.scale, channels) / step
        bias = bias - operand_scale * finish.operand.zero_point
        largest += 2 * 255 * operand_scale
        tables["operand_scale"] = Table(operand_scale)
    if not largest.max() < 2**30:  # Rounding to int32 comes before the clamp.
        return None
    if is_shallow:
        offset, bias = _as_float_bits(layer.weight, offset, scale, bias)
        if (bias.float() - bias).abs().max() > _MOST_STEPS_OF_ERROR:
            return None
    # Kernels write several narrow rows as one, and then read on into the repetitions.
    times = math.ceil(_WIDEST_WRITE / channels)
    return tables | {
        "offset": Table(offset, torch.int32),
        "scale": Table(scale.repeat(times)),
        "bias": Table(bias.repeat(times)),
        "low": Table(low.repeat(times), torch.uint8),
        "high": Table(high.repeat(times), torch.uint8),
        "is_shallow": is_shallow,
    }


def _as_float_bits(
    weight: torch.Tensor, offset: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """An offset that gives every sum the bits of a float, and the bias that takes it off again."""
    lowest = 255 * weight.flatten(1).clamp(max=0).sum(1, keepdim=True)
    # The bias gets large, so we look for the shift with which float32 holds it best.
    shifts = torch.arange(_SHIFTS_TO_TRY) - lowest
    biases = bias[:, None] - (2**23 + shifts - offset[:, None]) * scale.float().double()[:, None]
    best = (biases.float() - biases).abs().argmin(1, keepdim=True)
    return _BITS_OF_TWO_TO_23 + shifts.gather(1, best)[:, 0], biases.gather(1, best)[:, 0]
