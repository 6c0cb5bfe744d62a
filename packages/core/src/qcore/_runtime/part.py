"""Stand in for a captured module's `forward`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.structure import is_constant
from qcore._errors import NotCapturableError, QcoreError
from qcore._registry import Backend
from qcore._runtime.executable import Executable

_REMEMBERED_SIGNATURES = 1024


class PythonForward:
    """A module's own `forward`, in a form that survives being replaced, copied and pickled."""

    def __init__(self, module: nn.Module) -> None:
        self._module, current = module, vars(module).get("forward")
        earlier = getattr(current, "python", None)
        self.override: Any = earlier.override if isinstance(earlier, PythonForward) else current
        """A `forward` that the user had set on the instance."""

    @property
    def function(self) -> Callable[..., Any]:
        return self.override or type(self._module).forward.__get__(self._module)

    def restore(self) -> None:
        vars(self._module).pop("forward")
        if self.override:
            self._module.forward = self.override

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self.function(*args, **kwargs)


class Part:
    """Runs the graph where its guards hold, and the module's Python code elsewhere."""

    def __init__(self, captured: Captured, backend: Backend, python: PythonForward | None) -> None:
        self.captured, self.python = captured, python
        self.executable = Executable(captured.graph, backend)
        self._routes: dict[Any, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routes": {}}

    @property
    def __signature__(self) -> inspect.Signature | None:
        """Libraries look at `forward` to decide which arguments to pass."""
        return inspect.signature(self.python.function) if self.python else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Small models spend most of a call here, so guards are checked once per signature.
        key: list[Any] = [torch.is_autocast_enabled("cpu"), *kwargs]
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is torch.Tensor and not value.is_nested:
                key += value.shape, value.dtype, value.is_cpu, value.requires_grad, value.layout
            elif is_constant(value):
                key += type(value), value
            else:
                return self._route(Call(args, kwargs), reusable=False)(*args, **kwargs)
        signature = tuple(key)
        route = self._routes.get(signature)
        if route is None:
            if len(self._routes) >= _REMEMBERED_SIGNATURES:
                self._routes.clear()
            route = self._routes[signature] = self._route(Call(args, kwargs), reusable=True)
        return route(*args, **kwargs)

    def _route(self, call: Call, reusable: bool) -> Callable[..., Any]:
        """The function that answers this call, and if `reusable` all with its signature."""
        # Aliases make each tensor's place unique, even if the caller passed one twice.
        call = call.map(lambda x: x.detach().requires_grad_(x.requires_grad)) if reusable else call
        try:
            tensors = self.captured.signature.match(call)
        except NotCapturableError as mismatch:
            return self.python or functools.partial(_refuse, str(mismatch))
        is_empty = not all(tensor.numel() for tensor in tensors)
        run = self.executable.run_in_float if is_empty else self.executable.run
        if not reusable:
            return lambda *_, **__: self.captured.result_of(_isolated(run, *tensors))
        if torch.is_autocast_enabled("cpu") or any(each.requires_grad for each in tensors):
            run = functools.partial(_isolated, run)
        values = [id(value) for value in (*call.args, *call.kwargs.values())]
        order = [values.index(id(tensor)) for tensor in tensors]
        if len(values) == len(call.args) == len(order) == 1 and self.captured.result.kind == "slot":
            return lambda x: run(x)[0]

        def route(*args: Any, **kwargs: Any) -> Any:
            given = (*args, *kwargs.values())
            return self.captured.result_of(run(*[given[index] for index in order]))

        return route


def _isolated(run: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    """int8 steps have no gradient, and the float steps between them must stay float32."""
    with torch.autocast("cpu", enabled=False):
        return run(*(tensor.detach() for tensor in inputs))


def _refuse(mismatch: str, *args: Any, **kwargs: Any) -> Any:
    raise QcoreError(
        f"The saved graph cannot serve this call: {mismatch}. Call it as it was called when it "
        "was quantized, or load it with qcore.load(path, model=skeleton)."
    )
