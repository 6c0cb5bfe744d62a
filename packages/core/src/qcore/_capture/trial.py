"""Run the float model once, to see how its modules are called and which of them keep state."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from qcore._capture.calls import Call, is_plain
from qcore._capture.structure import is_constant

_STATE_DEPTH = 4


@dataclass
class Trial:
    model: nn.Module
    """The copy that ran."""
    calls: dict[nn.Module, Call]
    """The first call of each module that ran, with the tensors' shapes and not their values."""
    stateful: set[nn.Module]
    """Modules whose attributes or buffers changed, which export would silently freeze."""


def run_trial(model: nn.Module, call: Call) -> Trial:
    """`model` is a scratch copy."""
    calls: dict[nn.Module, Call] = {}

    def record(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if module not in calls:
            calls[module] = Call(args, kwargs).map(
                lambda x: torch.empty_like(x) if is_plain(x) else x
            )

    handles = [each.register_forward_pre_hook(record, with_kwargs=True) for each in model.modules()]
    before = {module: state_of(module) for module in model.modules()}
    call.copy().run(model)
    stateful = {module for module, state in before.items() if state != state_of(module)}
    for handle in handles:
        handle.remove()
    return Trial(model, calls, stateful)


def state_of(module: nn.Module) -> Any:
    """Equal while the module's own attributes and buffers stay as they are."""
    return _fingerprint({name: value for name, value in vars(module).items() if "hook" not in name})


def _fingerprint(value: Any, depth: int = _STATE_DEPTH) -> Any:
    if is_constant(value):
        return repr(value)
    if isinstance(value, torch.Tensor):
        return id(value), value.is_inference() or value._version
    if depth == 0 or isinstance(value, nn.Module | type) or callable(value):
        return id(value)
    if isinstance(value, list | tuple | set | deque):
        return [_fingerprint(item, depth - 1) for item in value]
    items = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if items is None:
        return id(value)
    return {key: _fingerprint(item, depth - 1) for key, item in items.items()}
