"""The module that `quantize` and `load` return."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from qcore._capture.parts import has_hooks
from qcore._capture.trial import state_of
from qcore._errors import QcoreError
from qcore._runtime.part import Part
from qcore._runtime.tiers import Tiers


class QuantizedModel(nn.Module):
    """Called like the float model, whose submodules, attributes and methods it offers too."""

    __module__ = "qcore"

    def __init__(self, tiers: Tiers) -> None:
        super().__init__()
        self.training = False
        self._tiers = tiers
        if tiers.tree is not None:
            for registry in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
                vars(self)[registry] = vars(tiers.tree)[registry]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            # torch.compile works around us: it could not trace a backend's kernels.
            return torch.compiler.disable(self.forward)(*args, **kwargs)
        tree = self._tiers.tree
        if tree is None:
            return self._tiers.root(*args, **kwargs)
        forward = tree.forward
        if type(forward) is Part and not has_hooks(tree):
            return forward(*args, **kwargs)
        with torch.no_grad():
            return tree(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        tree = getattr(vars(self).get("_tiers"), "tree", None)
        if tree is None or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(tree, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """The model's own attributes are set on the tree, whose code reads them."""
        tree = getattr(vars(self).get("_tiers"), "tree", None)
        if (
            tree is None
            or name in vars(self)
            or hasattr(type(self), name)
            or not hasattr(tree, name)
        ):
            return super().__setattr__(name, value)
        before = state_of(tree)
        setattr(tree, name, value)
        if isinstance(tree.forward, Part) and state_of(tree) != before:
            tree.forward.retire_graphs()
        return None

    def extra_repr(self) -> str:
        return f"backend={self._tiers.backend.name!r}"

    def train(self, mode: bool = True) -> Self:
        """A quantized model stays in eval mode."""
        return self

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        raise QcoreError(
            "A quantized model's weights cannot be replaced. Use qcore.save and qcore.load, "
            "or load the state into the float model and quantize that."
        )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and `cuda` end here. They could not reach the lowered graphs."""
        dtype = next((each.dtype for each in self.parameters()), torch.float32)
        probe = fn(torch.empty(0, dtype=dtype))
        if not probe.is_cpu or probe.dtype != dtype:
            raise QcoreError(
                f"A quantized model cannot be converted to {probe.dtype} on {probe.device}. "
                "It runs on the CPU; to change its dtype, convert the float model first."
            )
        return self


def tiers_of(q: nn.Module) -> Tiers:
    if not isinstance(q, QuantizedModel):
        raise QcoreError(
            f"Expected a model from qcore.quantize or qcore.load, not a {type(q).__name__}."
        )
    return q._tiers
