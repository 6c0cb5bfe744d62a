"""Number the tensors and the int8 weights, so that each is stored once and shared again."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

import torch

from qcore._capture.calls import is_plain
from qcore._files.checks.numbers import check_weight
from qcore._files.errors import FormatError, require, within
from qcore._files.schema import DTYPES, SYMBOLS, TensorRef, WeightRecord
from qcore._weights.quantized import QuantizedWeight
from qcore._weights.table import identity

T = TypeVar("T")

_STORABLE = set(DTYPES.values()) - {torch.complex128}  # safetensors has no name for that one.


class ConstantWriter:
    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.weights: list[WeightRecord] = []
        self._tensor_indices: dict[Hashable, int] = {}
        self._weight_indices: dict[QuantizedWeight, int] = {}

    def tensor(self, tensor: torch.Tensor) -> int:
        """The caller keeps `tensor` alive, since its address is what identifies it."""
        index = self._tensor_indices.setdefault(identity(tensor), len(self.tensors))
        if index == len(self.tensors):
            # A copy, because safetensors refuses tensors that overlap.
            self.tensors.append(tensor.detach().clone(memory_format=torch.contiguous_format))
        return index

    def optional_tensor(self, tensor: torch.Tensor | None) -> int | None:
        return None if tensor is None else self.tensor(tensor)

    def view(self, tensor: torch.Tensor) -> TensorRef:
        """Float results depend on strides in their last bits, so the order of axes is kept."""
        require(is_plain(tensor), "it is not a dense tensor on the CPU")
        require(tensor.dtype in _STORABLE, f"a file cannot hold a tensor of {tensor.dtype}")
        axes = range(tensor.dim())
        order = sorted(axes, key=tensor.stride, reverse=True)
        if order == list(axes) or not tensor.permute(order).is_contiguous():
            return TensorRef(self.tensor(tensor))
        return TensorRef(self.tensor(tensor.permute(order)), tuple(map(order.index, axes)))

    def weight(self, weight: QuantizedWeight) -> int:
        index = self._weight_indices.setdefault(weight, len(self.weights))
        if index == len(self.weights):
            values, scale = self.tensor(weight.values), self.tensor(weight.scale)
            multiplier = self.optional_tensor(weight.input_multiplier)
            self.weights.append(WeightRecord(values, scale, multiplier))
        return index


class ConstantReader:
    def __init__(self, tensors: list[torch.Tensor], weights: list[WeightRecord]) -> None:
        require(all(each.dtype in _STORABLE for each in tensors), "a tensor has an unknown dtype")
        self._tensors = tensors
        self._weights: list[QuantizedWeight] = []
        for index, record in enumerate(weights):
            with within(f"weight {index}"):
                values, scale = self.tensor(record.values), self.tensor(record.scale)
                multiplier = self.optional_tensor(record.input_multiplier)
                self._weights.append(QuantizedWeight(values, scale, multiplier))
                check_weight(self._weights[-1])

    def tensor(self, index: int) -> torch.Tensor:
        return item(self._tensors, index, "tensor")

    def optional_tensor(self, index: int | None) -> torch.Tensor | None:
        return None if index is None else self.tensor(index)

    def view(self, reference: TensorRef) -> torch.Tensor:
        tensor, axes = self.tensor(reference.index), reference.axes
        if not axes:
            return tensor
        require(sorted(axes) == list(range(tensor.dim())), f"{axes} is no order of a tensor's axes")
        return tensor.permute(axes)

    def weight(self, index: int) -> QuantizedWeight:
        return item(self._weights, index, "weight")


def item(items: Sequence[T], index: int, noun: str) -> T:
    require(index < len(items), f"there is no {noun} {index}")
    return items[index]


def name_of(symbol: object) -> str:
    """Of a dtype, a layout, a memory format or a device."""
    name = str(symbol).removeprefix("torch.")
    require(SYMBOLS.get(name) == symbol, f"a file cannot hold {symbol!r}")
    return name


def named(table: dict[str, T], name: str) -> T:
    if name not in table:
        raise FormatError(f"{name!r} is not one of {', '.join(table)}")
    return table[name]
