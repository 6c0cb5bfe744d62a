"""Place a program's intermediate tensors in one block of memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from qcore_onednn.native.values import ARENA, Memory

PAGE = 4096
_LINE = 64


@dataclass
class _Slot:
    size: int = 0
    busy_until: int = -1
    tenants: list[Memory] = field(default_factory=list)


def place(lifetimes: Mapping[Memory, list[int]]) -> int:
    """Returns the arena's size. `lifetimes` gives each first and last phase, ordered by first."""
    slots: list[_Slot] = []
    for memory, (first, last) in lifetimes.items():
        if memory.base != ARENA:
            continue
        # The slot that was used last is the one most likely to be in the cache.
        free = [slot for slot in slots if slot.busy_until < first]
        fitting = [slot for slot in free if slot.size >= memory.size]
        if not free:
            slots.append(_Slot())
        slot = max(fitting or free or slots[-1:], key=lambda each: each.busy_until)
        slot.size, slot.busy_until = max(slot.size, memory.size), last
        slot.tenants.append(memory)

    end = 0
    for slot in slots:
        # Centred, so that the threads that own a slot's first and last rows keep their cache lines.
        for memory in slot.tenants:
            memory.place(ARENA, end + (slot.size - memory.size) // (2 * _LINE) * _LINE)
        end += (slot.size // _LINE + 5) * _LINE  # With room for reads past the end.
    return math.ceil(end / PAGE) * PAGE
