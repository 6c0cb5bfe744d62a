"""What can be measured only while the float weights are at hand."""

from typing import Annotated

import msgspec
import torch
from torch import nn

from qcore._runtime.parameter import Int8Parameter

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Measurements(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    float_bytes: _Bytes = 0
    quantized_bytes: _Bytes = 0
    snr_db: float | None = None

    @classmethod
    def of(cls, tree: nn.Module, snr_db: float | None = None) -> "Measurements":
        """An int8 parameter still has the shape and the dtype of the float one."""
        tensors = [*tree.parameters(), *tree.buffers()]
        return cls(sum(map(_bytes, tensors)), sum(map(_stored_bytes, tensors)), snr_db)


def _bytes(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.dtype.itemsize


def _stored_bytes(tensor: torch.Tensor) -> int:
    if not isinstance(tensor, Int8Parameter):
        return _bytes(tensor)
    stored = tensor.weight.values, tensor.weight.scale, tensor.weight.input_multiplier
    return sum(_bytes(each) for each in stored if each is not None)
