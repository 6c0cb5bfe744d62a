"""Padding with zero points that differ by channel or by sample, which no engine offers."""

from collections.abc import Sequence

import torch


def pad(x: torch.Tensor, margins: Sequence[int], zero_point: torch.Tensor) -> torch.Tensor:
    """Surround each spatial axis of uint8 `x` with its zero points. The result is channels-last."""
    if not any(margins):
        return x
    sizes = [size + 2 * margin for size, margin in zip(x.shape[2:], margins, strict=True)]
    padded = x.new_empty(len(x), *sizes, x.shape[1]).movedim(-1, 1)
    padded.copy_(zero_point.to(torch.uint8))
    crop(padded, margins, margins).copy_(x)
    return padded


def crop(x: torch.Tensor, before: Sequence[int], after: Sequence[int]) -> torch.Tensor:
    """A view without so many positions at the two ends of each spatial axis."""
    return x[(..., *(slice(start, -end or None) for start, end in zip(before, after, strict=True)))]
