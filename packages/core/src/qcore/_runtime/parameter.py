"""A tensor that takes a weight's place in the module tree.

The user's modules stay as they are. When their code hands this tensor to a convolution or a
linear, the backend runs that in int8 with run-time scales. Any other use sees the dequantized
weight.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from qcore._errors import QcoreError
from qcore._ir.graph import INPUT, Graph, Node
from qcore._ir.layers import swap_channels
from qcore._registry import Backend
from qcore._runtime.executable import Executable
from qcore._runtime.functions import run_in_int8
from qcore._simplify import simplify
from qcore._weights.quantized import QuantizedWeight


class Int8Parameter(torch.Tensor):
    weight: QuantizedWeight
    swapped_groups: int
    """0, or the groups within which the user's layout has input channels before output ones."""
    backend: Backend
    _executables: dict[str, Executable]
    _was_dequantized = False
    _has_run_in_int8 = False

    def __new__(
        cls, weight: QuantizedWeight, swapped_groups: int, dtype: torch.dtype, backend: Backend
    ) -> Int8Parameter:
        shape = list(weight.shape)
        if swapped_groups:
            shape[:2] = shape[1] * swapped_groups, shape[0] // swapped_groups
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype)
        self.weight, self.swapped_groups, self.backend = weight, swapped_groups, backend
        self._executables = {}
        self._is_param = True  # type: ignore[attr-defined]  # How nn.Parameter admits subclasses.
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Int8Parameter, (self.weight, self.swapped_groups, self.dtype, self.backend)

    __deepcopy__ = None  # type: ignore[assignment]  # So that deepcopy uses __reduce_ex__.

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Int8Parameter(shape={tuple(self.shape)})"

    def dequantize(self) -> torch.Tensor:
        weight = self.weight.dequantize().to(self.dtype)
        return swap_channels(weight, self.swapped_groups) if self.swapped_groups else weight

    @property
    def is_only_used_in_float(self) -> bool:
        """Whether the code that has run so far, such as a subclass's, never reached the backend."""
        return self._was_dequantized and not self._has_run_in_int8

    def cached(self, key: str, build: Callable[[], Graph]) -> Executable:
        if key not in self._executables:
            self._executables[key] = Executable(build(), self.backend)
        return self._executables[key]

    def executable(self, op: str, shape: tuple[int, ...], options: dict[str, Any]) -> Executable:
        """The layer without its bias, for batched float32 input of this rank."""

        def build() -> Graph:
            source = Node(INPUT, dtype=torch.float32, shape=shape)
            overload = ".padding" * isinstance(options.get("padding"), str)
            stand_in = torch.empty(()).expand(self.weight.shape)
            layer = source.as_call(f"aten.{op}{overload}" if overload else op, source, stand_in)
            layer.args |= options
            graph = Graph.computing([source], [layer])
            simplify(graph)
            graph.nodes[-1].args["weight"] = self.weight
            return graph

        return self.cached(repr((op, len(shape), options)), build)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.multi_head_attention_forward:
            # Its projections are calls of linear, which are to come back here.
            return torch.overrides.redispatch_function(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            result = run_in_int8(func, args, kwargs)
            if result is None:
                return func(*args, **kwargs)
            for each in args:
                if isinstance(each, cls):
                    each._has_run_in_int8 = True
            return result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.detach.default:
            return Int8Parameter(*args[0].__reduce_ex__(0)[1])
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise QcoreError(
                "An int8 weight cannot be changed. Change the float model and quantize it again, "
                "or keep the module in float with exclude=."
            )

        def in_float(parameter: Int8Parameter) -> torch.Tensor:
            parameter._was_dequantized = True
            return parameter.dequantize()

        args, kwargs = pytree.tree_map_only(cls, in_float, (args, kwargs or {}))
        return func(*args, **kwargs)
