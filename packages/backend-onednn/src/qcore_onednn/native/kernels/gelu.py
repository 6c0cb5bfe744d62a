"""GELU as a table of parabolas, which takes half the time of an exponential and a division."""

import numpy as np
import torch
from torch.nn import functional

from qcore_onednn.native.tables import Table

_PIECES = 16
REACH = 4.65
"""From here on, GELU is ReLU."""
PIECES_PER_UNIT = (_PIECES - 1) / REACH


def _fit(approximate: str) -> Table:
    """Of gelu(-t) / -t, through the Chebyshev nodes of each piece. The last piece is zero."""
    coefficients = np.zeros((_PIECES, 3))
    for piece in range(_PIECES - 1):
        low, high = max(piece - 0.5, 0) / PIECES_PER_UNIT, (piece + 0.5) / PIECES_PER_UNIT
        nodes = (low + high + (high - low) * np.polynomial.chebyshev.chebpts1(3)) / 2
        values = functional.gelu(torch.from_numpy(-nodes), approximate=approximate).numpy()
        coefficients[piece] = np.polyfit(nodes, values / -nodes, 2)
    return Table(coefficients.T)


TABLES = {approximate: _fit(approximate) for approximate in ("none", "tanh")}
