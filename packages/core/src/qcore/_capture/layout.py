"""Keep questions about strides out of the guards.

To work out strides, torch asks whether sizes are 1, and export records the answers. That would
tie a graph to the example's batch size, although our graphs never depend on strides.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

# The sizes of their results follow from their arguments without a case distinction.
_ASK_ABOUT_LAYOUT = {
    *(torch.Tensor.contiguous, torch.Tensor.view, torch.Tensor.reshape, torch.reshape),
    *(torch.Tensor.flatten, torch.flatten, torch.conv1d, torch.conv2d, torch.conv3d),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d),
    *(functional.adaptive_avg_pool1d, functional.adaptive_avg_pool2d),
    *(functional.adaptive_avg_pool3d, torch.pixel_unshuffle, torch.Tensor.to),
    functional.multi_head_attention_forward,
}
_SQUEEZES = {torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_}


def unguarded(fakes: Sequence[Any]) -> Any:
    """A context in which export records no guards on these inputs."""
    if not fakes:
        return contextlib.nullcontext()
    return fakes[0].fake_mode.shape_env.suppress_guards()


class IgnoreLayout(TorchFunctionMode):
    def __init__(self, fakes: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._fakes = fakes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SQUEEZES:
            _settle_squeezed_sizes(*args, **kwargs)
        elif func is functional.pad and len(args) > 1:
            args = args[0], [_settled_amount(each) for each in args[1]], *args[2:]
        with unguarded(self._fakes if func in _ASK_ABOUT_LAYOUT else ()):
            return func(*args, **kwargs)


def _settle_squeezed_sizes(input: torch.Tensor, *dims: Any, dim: Any = None) -> None:
    """The rank depends on whether these are 1. Unasked, export assumes not and records nothing."""
    axes = [axis for axis in pytree.tree_leaves((dims, dim)) if axis is not None]
    for axis in axes if axes and input.dim() else range(input.dim()):
        bool(input.shape[axis] == 1)


def _settled_amount(amount: Any) -> Any:
    """Fix TensorFlow's "same" padding, max(..., 0), by a guard: nested, it takes sympy minutes."""
    from torch.utils._sympy.functions import Max  # Slow to import, and loading a file needs none.

    is_clamped = isinstance(amount, torch.SymInt) and amount.node.expr.has(Max)
    return int(amount) if is_clamped else amount
