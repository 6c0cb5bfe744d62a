"""One of torch's quantized engines, and the only code that touches the process-wide setting."""

import abc
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from qcore.plugins import Geometry, Layer

_PROCESS_STATE = threading.Lock()


class Engine(abc.ABC):
    """What differs between engines. Packed weights remember theirs, whatever the setting is."""

    name: str
    """As in `torch.backends.quantized.supported_engines`."""

    @abc.abstractmethod
    def multiply(self, rows: torch.Tensor, packed: Any) -> torch.Tensor:
        """The integer products of a uint8 matrix and packed weights of scale 1, as float32."""

    @abc.abstractmethod
    def adapt_depthwise(self, layer: Layer) -> Layer:
        """The layer as the engine's depthwise kernels need it. May raise `UnsupportedError`."""

    def unusable(self) -> str | None:
        """Why the engine cannot run here, if it cannot."""
        if self.name not in torch.backends.quantized.supported_engines:
            return f"this build of torch has no {self.name} engine for this CPU"
        if not (hasattr(torch, "quint8") and hasattr(torch.ops.quantized, "linear_prepack")):
            return "this release of torch has dropped its quantized dtypes"
        return None

    def pack(
        self,
        weight: torch.Tensor,
        scale: torch.Tensor | None = None,
        bias: torch.Tensor | None = None,
        geometry: Geometry | None = None,
    ) -> Any:
        """Pack an int8 matrix, or filters with their geometry. `scale` is 1 unless given."""
        spend_deprecation_warning()
        scale = torch.ones(len(weight)) if scale is None else scale
        quantized = torch._make_per_channel_quantized_tensor(
            weight.contiguous(), scale.double(), torch.zeros(len(weight), dtype=torch.int64), 0
        )
        if geometry and geometry.stride:
            prepack = getattr(torch.ops.quantized, f"conv{len(geometry.stride)}d_prepack")
            options = [geometry.stride, geometry.padding, geometry.dilation, geometry.groups]
        else:
            prepack, options = torch.ops.quantized.linear_prepack, []
        settings = torch.backends.quantized
        with _PROCESS_STATE:
            previous, settings.engine = settings.engine, self.name
            try:
                return prepack(quantized, bias, *options)
            finally:
                settings.engine = previous


@functools.cache
def quantized_operator(name: str, overload: str = "default") -> Callable[..., torch.Tensor]:
    """From `torch.ops.quantized`, without the Python wrapper that searches every argument."""
    return getattr(getattr(torch.ops.quantized, name), overload).op


@functools.cache
def spend_deprecation_warning() -> None:
    """torch warns once per process, at the first quantized tensor. Make that one in silence."""
    with _PROCESS_STATE, warnings.catch_warnings(action="ignore"):
        torch.quantize_per_tensor(torch.zeros(1, dtype=torch.float32), 1.0, 0, torch.quint8)
