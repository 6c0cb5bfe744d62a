"""Collect a program's steps for one set of input shapes, and find where threads must wait."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import fx

from qcore_onednn import _native
from qcore_onednn.native import arena
from qcore_onednn.native.tables import Fields
from qcore_onednn.native.values import Access, Memory

T = TypeVar("T")

# Handing work to another core costs about this much.
_CYCLES_PER_TASK = 1500


@dataclass
class Step:
    kind: str
    fields: Fields
    tasks: int
    waits: bool
    node: fx.Node
    shape: Sequence[int]
    multiply_adds: int


class Plan:
    def __init__(self, kernels: _native.Kernels, threads: int) -> None:
        self.kernels, self.threads = kernels, threads
        self.steps: list[Step] = []
        self.current_node: fx.Node
        """The one being planned, for profiles."""
        self._scratch_bytes = 0
        self._phase = 0
        self._written: dict[Memory, Hashable] = {}
        """Since the last barrier, and by which share of the threads."""
        self._lifetimes: dict[Memory, list[int]] = {}
        self._shared: dict[Hashable, Any] = {}

    def tasks_for(self, cycles: float, most: int) -> int:
        return max(1, min(self.threads, most, int(cycles // _CYCLES_PER_TASK)))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Share a converted or quantized form of a tensor among its readers."""
        if key not in self._shared:
            self._shared[key] = make()
        result: T = self._shared[key]
        return result

    def add(
        self,
        kind: str,
        fields: Fields,
        *,
        tasks: int,
        reads: Sequence[Access],
        writes: Sequence[Access],
        shape: Sequence[int],
        scratch_bytes: int = 0,
        multiply_adds: int = 0,
    ) -> None:
        def owners(access: Access) -> Hashable:
            if tasks == 1:
                return "the first thread"
            return object() if access.pattern is None else (access.pattern, tasks)

        read, written = ([(each.memory, owners(each)) for each in side] for side in (reads, writes))
        crosses_threads = any(self._written.get(memory, owner) != owner for memory, owner in read)
        # Memory is reused only across barriers, and on one thread they are free.
        waits = crosses_threads or self.threads == 1
        if waits:
            self._phase += 1
            self._written.clear()
        for memory, owner in written:
            if self._written.setdefault(memory, owner) != owner:
                self._written[memory] = object()
        for memory, _ in (*read, *written):
            self._lifetimes.setdefault(memory, [self._phase, 0])[1] = self._phase
        self._scratch_bytes = max(self._scratch_bytes, scratch_bytes)
        self.steps.append(Step(kind, fields, tasks, waits, self.current_node, shape, multiply_adds))

    def compile(self) -> _native.Program:
        """The result reads tables that this plan keeps alive."""
        arena_bytes = arena.place(self._lifetimes)
        scratch_bytes = math.ceil(self._scratch_bytes / arena.PAGE + 1) * arena.PAGE
        program = _native.Program(self.kernels, arena_bytes, scratch_bytes)
        for step in self.steps:
            program.add(step.kind, step.fields, step.tasks, step.waits)
        return program
