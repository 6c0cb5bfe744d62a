"""What a backend tells core about its engine."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BackendConfig:
    """Weights are symmetric int8 with a scale per output channel. Activations are uint8."""

    ops: Collection[str] = ()
    """Layers and operations that read calibrated uint8."""
    dynamic_ops: Collection[str] = ()
    """Layers that read float and find their scales at run time."""
    per_channel_ops: Collection[str] = ()
    """Those of `ops` whose inputs and output may have a scale and a zero point per channel.

    For a layer this means its output, its operands and, if it is depthwise, its input. Any
    operand, and any input or output of such an operation, may also be float.
    """
    activation_max: int = 255
    """Use 127 if the engine adds pairs of products in 16 bits on this CPU."""
    weight_max: int = 127
    """Weights lie in [-weight_max, weight_max]. Below 127, core rounds them a second time."""
    priority: int = 0
    """The usable backend with the highest is the default. One with 0 must be asked for by name."""
    unusable: str | None = None
    """Why the backend cannot run here, if it cannot."""
