"""The JSON document of a file. Any change to what it can hold needs a new `VERSION`."""

from typing import Annotated

import msgspec
import torch

from qcore._capture.calls import Signature
from qcore._capture.structure import Structure
from qcore._measurements import Measurements

VERSION = 1

MAX_DOCUMENT_BYTES = 2**26
MAX_NESTING = 100
MAX_NODES = 200_000
MAX_RANK = 64

_DTYPE_NAMES = """
    bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128
"""
_OPTION_NAMES = "strided contiguous_format preserve_format channels_last channels_last_3d"
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _DTYPE_NAMES.split()}
SYMBOLS: dict[str, object] = {
    **DTYPES,
    **{name: getattr(torch, name) for name in _OPTION_NAMES.split()},
    "cpu": torch.device("cpu"),
}

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Shape = Annotated[tuple[Natural, ...], msgspec.Meta(max_length=MAX_RANK)]


class _Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class NodeRef(_Record, tag="node"):
    index: Natural
    """Among the inputs and then the nodes of its graph."""


class TensorRef(_Record, tag="tensor"):
    index: Natural
    axes: Shape = ()
    """Permutes the stored tensor, so that a transposed one keeps its strides and is stored once."""


class WeightRef(_Record, tag="weight"):
    index: Natural


class Symbol(_Record, tag="symbol"):
    name: str
    """A key of `SYMBOLS`."""


Value = None | bool | Int64 | float | str | NodeRef | TensorRef | WeightRef | Symbol


class WeightRecord(_Record):
    values: Natural
    scale: Natural
    input_multiplier: Natural | None = None


class RangeRecord(_Record):
    low: Natural
    high: Natural
    axis: Natural | None = None


class NodeRecord(_Record):
    target: str
    args: dict[str, Value | list[Value]] = {}
    """Without those at their default, so that a file outlives a new parameter in ATen."""
    name: str = ""
    dtype: str | None = None
    shape: Shape = ()
    gain: Natural | None = None
    range: RangeRecord | None = None
    dynamic: bool = False
    float_reason: str | None = None


class PartRecord(_Record):
    inputs: list[NodeRecord]
    nodes: Annotated[list[NodeRecord], msgspec.Meta(max_length=MAX_NODES)]
    outputs: list[Value]
    signature: Signature
    result: Structure


class Int8ParameterRecord(_Record, tag="int8_parameter"):
    weight: Natural
    swapped_groups: Natural
    dtype: str


class StateRecord(_Record):
    """The module tree's tensors by path."""

    persistent: dict[str, TensorRef | Int8ParameterRecord]
    """Parameters and persistent buffers."""
    transient: dict[str, TensorRef | Int8ParameterRecord]
    """Non-persistent buffers and plain attributes."""


class Document(_Record):
    version: int
    backend: str
    needs_model: bool
    """Whether some of the model is Python code, which only a skeleton can bring."""
    float_reasons: dict[str, str]
    measurements: Measurements
    weights: list[WeightRecord]
    parts: dict[str, PartRecord]
    state: StateRecord | None
