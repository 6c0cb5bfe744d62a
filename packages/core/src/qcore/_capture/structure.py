"""The containers and constants around the tensors of a call or a result, as plain data."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec
import torch

from qcore._errors import NotCapturableError

Constant = None | bool | int | float | str
_CONSTANT_TYPES = (type(None), bool, int, float, str)
_SLOT_TYPES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class Structure(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    kind: Literal["slot", "constant", "tuple", "list", "dict", "namedtuple", "mapping", "dataclass"]
    children: tuple[Structure, ...] = ()
    keys: tuple[int | str, ...] = ()
    value: Constant = None
    """A constant, or the qualified name of a container's class."""


_SLOT = Structure("slot")


class Record(OrderedDict[Any, Any]):
    """Stands in for a result class that is not imported where a file is loaded."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def is_constant(value: Any) -> bool:
    return type(value) in _CONSTANT_TYPES


def flatten(value: Any, slots: list[Any], classes: dict[str, type]) -> Structure:
    """Describe `value`, adding its tensors to `slots` and its containers' types to `classes`."""
    if isinstance(value, _SLOT_TYPES):
        slots.append(value)
        return _SLOT
    if is_constant(value):
        return Structure("constant", value=value)
    cls = type(value)
    if cls in (tuple, list):
        children = tuple([flatten(item, slots, classes) for item in value])
        return Structure("tuple" if cls is tuple else "list", children)
    kind: Literal["dict", "namedtuple", "mapping", "dataclass"]
    if isinstance(value, defaultdict):
        raise NotCapturableError("it takes or returns a defaultdict")
    if isinstance(value, Mapping):
        kind, items = "dict" if cls is dict else "mapping", dict(value)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        kind, items = "namedtuple", dict(zip(value._fields, value, strict=True))
    elif dataclasses.is_dataclass(value):
        kind, items = "dataclass", dict(vars(value))
    else:
        raise NotCapturableError(f"it takes or returns a {cls.__name__}")
    if not all(isinstance(key, int | str) for key in items):
        raise NotCapturableError("it takes or returns a mapping with unusual keys")
    name = f"{cls.__module__}:{cls.__qualname__}"
    classes[name] = cls
    children = tuple([flatten(item, slots, classes) for item in items.values()])
    return Structure(kind, children, tuple(items), name)


def unflatten(
    structure: Structure, slots: Iterator[Any], classes: Mapping[str, Callable[..., Any]]
) -> Any:
    if structure.kind == "slot":
        return next(slots)
    if structure.kind == "constant":
        return structure.value
    children = [unflatten(child, slots, classes) for child in structure.children]
    if structure.kind in ("tuple", "list"):
        return children if structure.kind == "list" else tuple(children)
    items: dict[Any, Any] = dict(zip(structure.keys, children, strict=True))
    if structure.kind == "dict":
        return items
    cls: Any = classes.get(str(structure.value))
    if structure.kind == "namedtuple":
        return (cls or namedtuple("Result", list(items), rename=True))(*children)
    if dataclasses.is_dataclass(cls) and structure.kind == "dataclass":
        # The items are the finished attributes, which __post_init__ must not see again.
        instance = object.__new__(cls)  # type: ignore[arg-type]
        vars(instance).update(items)
        return instance
    if dataclasses.is_dataclass(cls):
        return cls(**items)  # type: ignore[operator]
    return (cls or Record)(items)


def count_slots(structure: Structure) -> int:
    return (structure.kind == "slot") + sum(map(count_slots, structure.children))
