import enum
from collections.abc import Sequence
from typing import Any

class Activation(enum.Enum):
    clamp = ...

class Kernels:
    name: str
    lanes: int
    panel_vectors: int
    def exercise(self, iterations: int, /) -> float: ...

class Program:
    def __init__(
        self,
        kernels: Kernels,
        arena_bytes: int,
        scratch_bytes: int,
        windows: list[tuple[int, int]],
        /,
    ) -> None: ...
    def add(
        self,
        kind: str,
        fields: dict[str, Any],
        tables: list[int],
        tasks: int,
        waits: bool,
        is_chained: bool,
        /,
    ) -> None: ...
    def run(self, threads: int, tensors: Sequence[int], /) -> bool: ...
    def time(self, threads: int, tensors: Sequence[int], /) -> list[float]: ...

def supported_kernels() -> list[Kernels]: ...
