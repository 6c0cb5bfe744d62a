"""Find the classes of a result's containers, without importing or calling what a file names."""

import dataclasses
import functools
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from qcore._capture.structure import Structure

# These would act on the file's values although the caller only holds or reads the result.
_ACTIVE_METHODS = ("__del__", "__getattr__", "__getattribute__", "__call__")
_BUILTIN_BASES = (object, tuple, dict, OrderedDict)


def find_classes(result: Structure) -> dict[str, Callable[..., Any]]:
    """What builds each container, by class name. Stand-ins serve for the names left out."""
    uses = defaultdict(list)
    for container in _named_containers(result):
        uses[str(container.value)].append(container)
    return {
        name: cls if issubclass(cls, tuple) else functools.partial(_assemble, cls)
        for name, containers in uses.items()
        if (cls := _imported_class(name)) and all(_can_hold(cls, each) for each in containers)
    }


def _named_containers(structure: Structure) -> Iterator[Structure]:
    if structure.kind in ("namedtuple", "mapping", "dataclass"):
        yield structure
    for child in structure.children:
        yield from _named_containers(child)


def _imported_class(name: str) -> type | None:
    module, _, qualified_name = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in qualified_name.split("."):
        # Statically, because some modules import others when they are asked for an attribute.
        found = inspect.getattr_static(found, attribute, None)
    return found if issubclass(type(found), type) and not inspect.isabstract(found) else None


def _can_hold(cls: Any, container: Structure) -> bool:
    if any(_defines(cls, method) for method in _ACTIVE_METHODS):
        return False
    if container.kind == "namedtuple":
        # collections.namedtuple writes `_fields` and a harmless `__new__` into one class.
        generated = all("_fields" in vars(base) for base in _defines(cls, "__new__"))
        fits = issubclass(cls, tuple) and getattr(cls, "_fields", None) == container.keys
        return fits and generated and type(cls) is type and not _defines(cls, "__init__")
    is_mapping = container.kind == "mapping"
    if cls.__new__ is not (dict.__new__ if is_mapping else object.__new__):
        return False
    if not dataclasses.is_dataclass(cls):
        return is_mapping and not _defines(cls, "__init__")
    fields = {field.name for field in dataclasses.fields(cls)}
    return fields.issuperset(container.keys) and not _defines(cls, "__slots__")


def _defines(cls: Any, attribute: str) -> list[type]:
    return [base for base in cls.__mro__ if base not in _BUILTIN_BASES and attribute in vars(base)]


def _assemble(cls: Any, items: dict[Any, Any]) -> Any:
    """Fill in an instance directly, so that no `__init__` or `__post_init__` runs."""
    instance = cls.__new__(cls)
    if isinstance(instance, dict):
        set_item: Any = (OrderedDict if isinstance(instance, OrderedDict) else dict).__setitem__
        for key, value in items.items():
            set_item(instance, key, value)
    if dataclasses.is_dataclass(cls):
        vars(instance).update(items)
    return instance
