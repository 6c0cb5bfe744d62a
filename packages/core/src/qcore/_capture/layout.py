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

# The sizes of their results follow from their arguments without a case distinction.
_ASK_ABOUT_LAYOUT = {
    *(torch.Tensor.contiguous, torch.Tensor.view, torch.Tensor.reshape, torch.reshape),
    *(torch.Tensor.flatten, torch.flatten, torch.conv1d, torch.conv2d, torch.conv3d),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d),
    functional.multi_head_attention_forward,
}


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
        with unguarded(self._fakes if func in _ASK_ABOUT_LAYOUT else ()):
            return func(*args, **(kwargs or {}))
