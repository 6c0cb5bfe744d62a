"""Constant arrays in the form that kernels read."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from qcore.plugins import Grid, UnsupportedError

Fields = dict[str, Any]
"""The fields of a struct in csrc/steps.h. Those left out are zero."""

# Kernels read whole blocks of channels, and up to a block past the last.
_SPARE_ENTRIES = 128
HUGE_PAGE = 2 << 20
_POOL_BLOCK = 32 << 20


class _Pool:
    """Tables in the order of their use. numpy asks for huge pages, which spare the TLB."""

    def __init__(self, expected_bytes: int) -> None:
        self._block = min(max(expected_bytes, HUGE_PAGE), _POOL_BLOCK)
        self._free = torch.empty(0, dtype=torch.uint8)

    def take(self, size: int) -> torch.Tensor:
        if size > len(self._free):
            block = torch.from_numpy(np.empty(max(size, self._block) + HUGE_PAGE, np.uint8))
            self._free = block[-block.data_ptr() % HUGE_PAGE :]
        taken, self._free = self._free[:size], self._free[size + -size % 64 :]
        return taken


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@contextlib.contextmanager
def pooled(weight_bytes: int) -> Iterator[None]:
    """Keep the tables made in this context together, if they are large enough to gain."""
    token = _pool.set(_Pool(2 * weight_bytes) if weight_bytes >= HUGE_PAGE // 8 else None)
    try:
        yield
    finally:
        _pool.reset(token)


class Table(int):
    """The address of an array, which lives as long as this number does."""

    _memory: torch.Tensor

    def __new__(cls, values: Any, dtype: torch.dtype = torch.float32) -> Table:
        values = torch.as_tensor(values, device="cpu")
        count = values.numel()
        size, pool = (count + _SPARE_ENTRIES) * dtype.itemsize, _pool.get()
        raw = pool.take(size) if pool else torch.empty(size, dtype=torch.uint8, device="cpu")
        memory = raw.view(dtype)
        memory[:count].view(values.shape).copy_(values)
        memory[count:] = 0
        self = super().__new__(cls, memory.data_ptr())
        self._memory = memory
        return self


def sizes_table(values: list[int] | np.ndarray[Any, Any]) -> Table:
    return Table(torch.as_tensor(values, dtype=torch.int64), torch.int64)


def per_channel(values: torch.Tensor, channels: int) -> torch.Tensor:
    if len(values) not in (1, channels):
        raise UnsupportedError(f"{len(values)} scales do not fit {channels} channels")
    return values.expand(channels)


_grid_tables: weakref.WeakKeyDictionary[Grid, tuple[int, Fields]] = weakref.WeakKeyDictionary()


def grid_fields(grid: Grid, channels: int) -> Fields:
    known, fields = _grid_tables.get(grid, (0, {}))
    if channels > known or (channels < known and len(grid.scale) > 1):
        scale = per_channel(grid.scale, channels)
        fields = {
            "scale": Table(scale),
            "inverse_scale": Table(scale.reciprocal()),
            "zero_point": Table(per_channel(grid.zero_point, channels)),
        }
        _grid_tables[grid] = channels, fields
    return fields


def select_channels(grid: Grid | None, channels: int, indices: Any) -> Grid | None:
    """The grid of a tensor made of these channels."""
    if grid is None or grid.axis is None:
        return grid
    scale, zero_point = (
        per_channel(each, channels)[indices] for each in (grid.scale, grid.zero_point)
    )
    return Grid(scale, zero_point, grid.axis, grid.limit)
