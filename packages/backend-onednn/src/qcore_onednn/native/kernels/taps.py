"""For each output position along one axis, the input positions that it reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from qcore.plugins import UnsupportedError
from qcore_onednn.native.tables import Fields, Table, sizes_table

Array = np.ndarray[Any, Any]


@dataclass
class Taps:
    positions: Array
    """(output, tap). A negative entry is no tap."""
    weights: Array | None = None
    """Broadcasts against `positions`. None takes the maximum of the taps."""

    @classmethod
    def picking(cls, positions: Array) -> Taps:
        return cls(positions[:, None])

    def fields(self, stride: int) -> Fields:
        used = self.positions >= 0
        fields = {
            "count": len(used),
            "first": sizes_table(np.concatenate([[0], used.sum(1).cumsum()])),
            "offsets": sizes_table(self.positions[used] * stride),
        }
        if self.weights is not None:
            fields["weights"] = Table(np.broadcast_to(self.weights, used.shape)[used])
        return fields


def window(
    size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool
) -> Array:
    """The positions under a pooling window, padding included."""
    slack = size + 2 * padding - (kernel - 1) * dilation - 1
    if min(kernel, stride, dilation) < 1 or not 0 <= padding <= kernel // 2:
        raise UnsupportedError("torch refuses these options")
    count = (slack + (stride - 1) * ceil_mode) // stride + 1
    count -= ceil_mode and (count - 1) * stride >= size + padding
    if count < 1:
        raise UnsupportedError("the input is smaller than the window")
    return np.arange(count)[:, None] * stride - padding + np.arange(kernel) * dilation


def maximum(size: int, positions: Array) -> Taps:
    taps = Taps(np.where(positions < size, positions, -1))
    if not (taps.positions >= 0).any(1).all():
        raise UnsupportedError("a window holds only padding")
    return taps


def average(size: int, positions: Array, counted_padding: int) -> Taps:
    counted = (positions >= -counted_padding) & (positions < size + counted_padding)
    return Taps(maximum(size, positions).positions, 1 / counted.sum(1, keepdims=True))


def adaptive_average(size: int, count: int) -> Taps:
    index = np.arange(count)[:, None]
    first, end = index * size // count, -(-(index + 1) * size // count)
    positions = first + np.arange((end - first).max(initial=0))
    return Taps(np.where(positions < end, positions, -1), 1 / (end - first))


def traced(size: int, resize: Callable[[torch.Tensor], torch.Tensor], blends: bool) -> Taps:
    """Ask torch itself: resizing the numbers from 1 shows where each output comes from."""
    try:
        ramp = torch.arange(1, size + 1, dtype=torch.float32, device="cpu")
        sources = resize(ramp.view(1, 1, size, 1)).flatten().numpy() - 1
    except (RuntimeError, ValueError) as error:
        raise UnsupportedError(str(error)) from error
    if size > 2**24:
        raise UnsupportedError("float32 cannot number that many positions")
    if not blends:
        return Taps.picking(sources.astype(np.int64))
    below = sources.clip(0, size - 1).astype(np.int64)
    pairs = np.stack([below, np.minimum(below + 1, size - 1)], 1)
    return Taps(pairs, np.stack([1 - (sources - below), sources - below], 1))
