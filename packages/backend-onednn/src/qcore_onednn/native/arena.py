"""Place tensors with known lifetimes in one block of memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from qcore_onednn.native.values import Memory

PAGE = 4096
_LINE = 64


@dataclass
class _Slot:
    size: int = 0
    busy_until: int = -1
    tenants: list[tuple[Memory, int]] = field(default_factory=list)


def whole_pages(size: int) -> int:
    return math.ceil(size / PAGE) * PAGE


def lay_out(needs: Mapping[Memory, tuple[int, ...]]) -> tuple[dict[Memory, int], int]:
    """Each one's start, and the block's size. `needs` has (size, first use, last use) in order."""
    slots: list[_Slot] = []
    for memory, (size, first, last) in needs.items():
        free = [slot for slot in slots if slot.busy_until < first]
        fitting = [slot for slot in free if slot.size >= size]
        if not free:
            slots.append(_Slot())
        # The slot that was used last is the one most likely to be in the cache.
        slot = max(fitting or free or slots[-1:], key=lambda each: each.busy_until)
        slot.size, slot.busy_until = max(slot.size, size), last
        slot.tenants.append((memory, size))

    starts, end = {}, 0
    for slot in slots:
        # Centred, so that the threads that own a slot's first and last rows keep their cache lines.
        for memory, size in slot.tenants:
            starts[memory] = end + (slot.size - size) // (2 * _LINE) * _LINE
        end += (slot.size // _LINE + 5) * _LINE  # With room for reads past the end.
    return starts, whole_pages(end)
