"""A model of the zoo, and the made-up inputs that it runs on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Inputs = Tensor | dict[str, Any]

_IMAGE_GRIDS = (1, 4, 16, 64)


@dataclass(frozen=True)
class Specimen:
    build: Callable[[], nn.Module]
    draw: Callable[[int, int], Inputs]
    """Takes a batch size and one of `sizes`."""
    sizes: tuple[int, int]
    """Of an image's side or a sequence. Calibration sees only the first."""
    reduction: str = ""
    """How it is smaller than the standard variant."""
    probe: str = ""
    """The submodule whose outputs are compared, where the model's own are discontinuous."""


def call(model: nn.Module, inputs: Inputs) -> Any:
    return model(**inputs) if isinstance(inputs, dict) else model(inputs)


def images(batch: int, side: int) -> Tensor:
    """Noise at several scales. White noise alone would pool to the same features every time."""
    layers = [torch.randn(batch, 3, grid, grid) for grid in _IMAGE_GRIDS]
    resized = [functional.interpolate(each, side, mode="bilinear") for each in layers]
    return torch.stack(resized).sum(0) / len(layers) ** 0.5


def tokens(batch: int, length: int) -> dict[str, Tensor]:
    """Each row has more padding than the one before."""
    lengths = length - torch.arange(batch)
    return {
        "input_ids": torch.randint(5, 1000, (batch, length)),
        "attention_mask": (torch.arange(length) < lengths[:, None]).long(),
    }
