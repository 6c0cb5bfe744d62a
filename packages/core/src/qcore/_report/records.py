"""What a report holds."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

from qcore._accuracy.damage import Damage
from qcore._report import display


@dataclass(frozen=True)
class LayerReport:
    name: str
    pattern: str
    kernel: str
    """What runs it, in the backend's words."""
    reason: str | None
    """Why it runs in float."""
    multiply_adds: int
    seconds: float | None = None
    """Its part of one call on the report's inputs."""

    @property
    def dtype(self) -> Literal["int8", "float"]:
        return "float" if self.reason else "int8"


@dataclass(frozen=True, repr=False)
class Report:
    backend: str
    layers: tuple[LayerReport, ...]
    float_bytes: int
    """Of the parameters and buffers, before quantization."""
    quantized_bytes: int
    snr_db: float | None
    """The outputs' signal-to-noise ratio on the first calibration batches, if there were any."""
    seconds: float | None = None
    """Of one call on the report's inputs."""
    damage: tuple[Damage, ...] = ()
    """The int8 modules, the most harmful first."""

    @property
    def int8_share(self) -> float:
        """The fraction of convolution, linear and matrix-product multiply-adds done in int8."""
        total = sum(layer.multiply_adds for layer in self.layers)
        return sum(layer.multiply_adds for layer in self.layers if not layer.reason) / max(total, 1)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that strict JSON can hold, so an infinite ratio becomes ±999."""
        return _plain(self) | {
            "int8_share": self.int8_share,
            "layers": [_plain(layer) | {"dtype": layer.dtype} for layer in self.layers],
            "damage": [_plain(each) for each in self.damage],
        }

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


def _plain(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if math.isinf(values.get("snr_db") or 0):
        values["snr_db"] = math.copysign(999, values["snr_db"])
    return values
