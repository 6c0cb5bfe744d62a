"""The tensors of the module tree: take them from a model, and put them into a skeleton."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from qcore._capture.calls import is_plain
from qcore._files.constants import ConstantReader, ConstantWriter, name_of, named
from qcore._files.errors import require, within
from qcore._files.schema import DTYPES, Int8ParameterRecord, StateRecord, TensorRef
from qcore._registry import Backend
from qcore._runtime.parameter import Int8Parameter

State = dict[str, torch.Tensor]


class MismatchError(Exception):
    """The skeleton is not the model that was saved."""


class _Slot(NamedTuple):
    module: nn.Module
    name: str
    value: torch.Tensor | None
    persistent: bool


def encode_state(tree: nn.Module, constants: ConstantWriter) -> StateRecord:
    state = StateRecord({}, {})
    for path, (_, _, value, persistent) in _slots(tree):
        records = state.persistent if persistent else state.transient
        with within(path):
            if isinstance(value, Int8Parameter):
                weight, dtype = constants.weight(value.weight), name_of(value.dtype)
                records[path] = Int8ParameterRecord(weight, value.swapped_groups, dtype)
            elif value is not None and (persistent or is_plain(value)):
                records[path] = constants.view(value)
    return state


def decode_state(
    state: StateRecord, constants: ConstantReader, backend: Backend
) -> tuple[State, State]:
    """The persistent tensors and the transient ones. Equal records give one object."""
    decoded: dict[str, torch.Tensor] = {}

    def decode(path: str, record: TensorRef | Int8ParameterRecord) -> torch.Tensor:
        if repr(record) not in decoded:
            with within(repr(path)):
                decoded[repr(record)] = (
                    constants.view(record)
                    if isinstance(record, TensorRef)
                    else _int8_parameter(record, constants, backend)
                )
        return decoded[repr(record)]

    return (
        {path: decode(path, record) for path, record in state.persistent.items()},
        {path: decode(path, record) for path, record in state.transient.items()},
    )


def restore(tree: nn.Module, persistent: State, transient: State) -> None:
    """Transient tensors are often caches, so they need not match the skeleton's."""
    slots = dict(_slots(tree))
    for path, saved in persistent.items():
        _check_fit(path, slots.get(path), saved)
    parameters: dict[int, torch.Tensor] = {}
    for path, (module, name, own, is_persistent) in slots.items():
        value = (persistent if is_persistent else transient).get(path)
        if value is None:
            if own is not None and (is_persistent or own.is_meta):
                raise MismatchError(f"the file lacks {path!r}")
            continue
        if name in module._parameters and not isinstance(value, Int8Parameter):
            value = parameters.setdefault(id(value), nn.Parameter(value, requires_grad=False))
        setattr(module, name, value)


def _slots(tree: nn.Module) -> Iterator[tuple[str, _Slot]]:
    for path, module in tree.named_modules(remove_duplicate=False):
        attributes = {
            name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)
        }
        transient = attributes.keys() | module._non_persistent_buffers_set
        tensors: dict[str, Any] = {**module._parameters, **module._buffers, **attributes}
        for name, value in tensors.items():
            yield f"{path}.{name}".lstrip("."), _Slot(module, name, value, name not in transient)


def _int8_parameter(
    record: Int8ParameterRecord, constants: ConstantReader, backend: Backend
) -> Int8Parameter:
    weight, dtype = constants.weight(record.weight), named(DTYPES, record.dtype)
    require(dtype.is_floating_point, "an int8 weight must stand for a float one")
    require(weight.shape[0] % (record.swapped_groups or 1) == 0, "its groups do not divide it")
    return Int8Parameter(weight, record.swapped_groups, dtype, backend)


def _check_fit(path: str, slot: _Slot | None, saved: torch.Tensor) -> None:
    if not slot or not slot.persistent or slot.module._parameters.get(slot.name, ...) is None:
        raise MismatchError(f"it lacks {path!r}")
    if slot.value is not None and (own := _describe(slot.value)) != _describe(saved):
        raise MismatchError(f"its {path!r} is {own}, and the file's {_describe(saved)}")
    if isinstance(saved, Int8Parameter) and saved.weight.input_multiplier is not None:
        require(getattr(slot.module, "groups", 1) == 1, f"{path!r} is grouped, yet smoothed")


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
