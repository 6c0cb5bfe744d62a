"""Weights, ranges and the other vectors that kernels index by channel."""

import torch

from qcore._files.errors import require
from qcore._ir.graph import Range
from qcore._weights.quantized import WEIGHT_MAX, QuantizedWeight


def check_weight(weight: QuantizedWeight) -> None:
    values = weight.values
    is_filter = values.dtype == torch.int8 and values.dim() >= 2 and values.numel()
    require(is_filter, "its values are not an int8 matrix or filter")
    require(values.min() >= -WEIGHT_MAX, f"its values go below {-WEIGHT_MAX}")
    _check_factors(weight.scale, values.shape[0], "its scale")
    if weight.input_multiplier is not None:
        _check_factors(weight.input_multiplier, values.shape[1], "its input multiplier")


def check_range(bounds: Range, shape: tuple[int, ...]) -> None:
    require(bounds.axis is None or bounds.axis < len(shape), "its range is along no axis of it")
    for vector in (bounds.low, bounds.high):
        check_vector(vector, 1 if bounds.axis is None else shape[bounds.axis], "its range")
    require((bounds.low <= bounds.high).all(), "its range ends before it begins")


def check_vector(vector: torch.Tensor, length: int, noun: str) -> None:
    fits = vector.dtype == torch.float32 and vector.shape == (length,)
    require(fits, f"{noun} is not a float32 vector of length {length}")
    require(vector.isfinite().all(), f"{noun} is not finite")


def _check_factors(vector: torch.Tensor, length: int, noun: str) -> None:
    check_vector(vector, length, noun)
    require((vector > 0).all(), f"{noun} is not positive")
