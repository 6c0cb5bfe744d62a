import enum
from collections.abc import Sequence
from typing import Any

class Activation(enum.Enum):
    clamp = ...
    gelu = ...

class Statistic(enum.Enum):
    sum = ...
    bounds = ...
    moments = ...

class Kernels:
    name: str
    lanes: int
    panel_vectors: int
    word_inputs: int
    def exercise(self, iterations: int, /) -> float: ...

class WitnessKind(enum.Enum):
    bool_mask = ...
    float_mask = ...
    factor = ...

class Witness:
    def __init__(
        self, kind: WitnessKind, tensor: int, strides: Sequence[int], count: int, /
    ) -> None: ...

def bytes_at(address: int, size: int, /) -> bytes: ...
def live_lengths(
    witnesses: list[Witness], tensors: list[int], samples: int, length: int, /
) -> list[int]: ...

class Batch:
    def __init__(
        self,
        length: int,
        strides: Sequence[Sequence[int]],
        starts: list[int],
        groups: list[int],
        is_split: bool,
        /,
    ) -> None: ...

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
    def run(self, threads: int, tensors: Sequence[int], batch: Batch | None, /) -> bool: ...
    def time(self, threads: int, tensors: Sequence[int], batch: Batch | None, /) -> list[float]: ...

def supported_kernels() -> list[Kernels]: ...
