"""The two tiers: lowered graphs, and the module tree that calls them or stands behind them."""

import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.parts import has_hooks
from qcore._capture.trial import Trial, run_trial
from qcore._errors import QcoreError
from qcore._measurements import Measurements
from qcore._modes import plain_mode
from qcore._registry import Backend
from qcore._runtime.forward import PythonForward, bare_copy
from qcore._runtime.part import Part
from qcore._runtime.tree import weight_slots


class Tiers:
    def __init__(
        self, tree: nn.Module | None, backend: Backend, float_reasons: dict[str, str]
    ) -> None:
        self.tree = tree
        """None for a model that was loaded without its class."""
        self.backend = backend
        self.float_reasons = float_reasons
        """For the modules whose weights stay in float, by path."""
        self._parts: dict[str, Part] = {}
        self.measurements = Measurements()

    @property
    def parts(self) -> dict[str, Part]:
        return {path: part for path, part in self._parts.items() if not part.is_stale}

    @property
    def root(self) -> Part:
        return self._parts[""]

    @property
    def is_waiting(self) -> bool:
        """Whether the model has yet to see an input."""
        return self.tree is not None and isinstance(self.tree.forward, FirstCall)

    @property
    def has_python_parts(self) -> bool:
        """Whether it takes more than one graph to answer the captured call."""
        return self.tree is not None and ("" not in self.parts or has_hooks(self.tree))

    def require_input_seen(self) -> None:
        if self.is_waiting:
            raise QcoreError(
                "The model has seen no input, so it has no graph yet. Call it once, "
                "or pass example_inputs= to qcore.quantize."
            )

    def python_weights(self) -> Iterator[tuple[str, nn.Module, str, torch.Tensor]]:
        """The `weight_slots` of the modules that no graph covers."""
        if self.tree is not None:
            captured = map(self.tree.get_submodule, self.parts)
            covered = {inner for module in captured for inner in module.modules()}
            yield from (slot for slot in weight_slots(self.tree) if slot[1] not in covered)

    def lower(self, path: str, captured: Captured) -> Part:
        python = None if self.tree is None else PythonForward(self.tree.get_submodule(path))
        return Part(captured, self.backend, python)

    def install(self, parts: dict[str, Part]) -> None:
        self._parts = parts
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
                self._finish(self._tiers, run_trial(bare_copy(self._tree, {}), call))
        return call.run(self._tree.forward)
