"""The two tiers: lowered graphs, and the module tree that calls them or stands behind them."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.snapshot import scratch_copy
from qcore._capture.trial import Trial, run_trial
from qcore._modes import plain_mode
from qcore._registry import Backend
from qcore._runtime.part import Part, PythonForward


class Tiers:
    def __init__(
        self, tree: nn.Module | None, backend: Backend, float_reasons: dict[str, str]
    ) -> None:
        self.tree = tree
        """None for a model that was loaded without its class."""
        self.backend = backend
        self.float_reasons = float_reasons
        """For the modules whose weights stay in float, by path."""
        self.parts: dict[str, Part] = {}

    @property
    def is_waiting(self) -> bool:
        """Whether the model has yet to see an input."""
        return self.tree is not None and isinstance(self.tree.forward, FirstCall)

    def lower(self, path: str, captured: Captured) -> Part:
        python = None if self.tree is None else PythonForward(self.tree.get_submodule(path))
        return Part(captured, self.backend, python)

    def install(self, parts: dict[str, Part]) -> None:
        self.parts = parts
        if self.tree is None:
            return
        for path, part in parts.items():
            self.tree.get_submodule(path).forward = part
        if self.is_waiting:
            PythonForward(self.tree).restore()


class FirstCall:
    """Stands in for `forward` until the model has seen an input to be captured with."""

    def __init__(self, tiers: Tiers, finish: Callable[[Tiers, Trial], None]) -> None:
        assert tiers.tree is not None
        self._tiers, self._tree, self._finish = tiers, tiers.tree, finish
        self._lock = threading.Lock()
        self.python = PythonForward(self._tree)
        self._tree.forward = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.python.function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        with self._lock, plain_mode():
            if self._tiers.is_waiting:
                if not all(tensor.numel() for tensor in call.tensors()):
                    return call.run(self.python)  # An empty batch is no example of the others.
                self._finish(self._tiers, run_trial(self._scratch_model(), call))
        return call.run(self._tree.forward)

    def _scratch_model(self) -> nn.Module:
        model = scratch_copy(self._tree, self)
        PythonForward(model).restore()
        # The root's hooks have seen this call already.
        model._forward_pre_hooks.clear()
        model._forward_hooks.clear()
        return model
