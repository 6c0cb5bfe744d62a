"""The environment variables that steer the backend. They are read when a model is lowered."""

import os
from collections.abc import Sequence

from qcore import QcoreError

INSTRUCTION_SETS = ("portable", "avx2", "avx_vnni", "avx512_vnni")


def max_isa() -> str:
    return _choice("QCORE_MAX_ISA", INSTRUCTION_SETS) or INSTRUCTION_SETS[-1]


def forced_kernels() -> str | None:
    return _choice("QCORE_ONEDNN_KERNELS", ("native", "library"))


def _choice(variable: str, choices: Sequence[str]) -> str | None:
    value = os.environ.get(variable, "").lower()
    if value and value not in choices:
        raise QcoreError(f"{variable} is {value!r}. Set it to one of {', '.join(choices)}.")
    return value or None
