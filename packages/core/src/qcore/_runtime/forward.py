"""Put something in place of a module's `forward`, and keep the original within reach."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn


class PythonForward:
    """A module's own `forward`, in a form that survives being replaced, copied and pickled."""

    def __init__(self, module: nn.Module) -> None:
        self.module, current = module, vars(module).get("forward")
        earlier = getattr(current, "python", None)
        self.override: Any = earlier.override if isinstance(earlier, PythonForward) else current
        """A `forward` that the user had set on the instance."""

    @property
    def function(self) -> Callable[..., Any]:
        return self.override or type(self.module).forward.__get__(self.module)

    def restore(self) -> None:
        vars(self.module).pop("forward")
        if self.override:
            self.module.forward = self.override

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self.function(*args, **kwargs)


def bare_copy(module: nn.Module, stand_ins: Mapping[int, torch.Tensor]) -> nn.Module:
    """A scratch copy that runs its own `forward`, without the hooks that have seen this call.

    It shares the parameters, except those whose ids have a stand-in.
    """
    shared = {id(each): each for each in (*module.parameters(), module.forward)}
    model = copy.deepcopy(module, shared | dict(stand_ins))
    PythonForward(model).restore()
    model._forward_pre_hooks.clear()
    model._forward_hooks.clear()
    return model
