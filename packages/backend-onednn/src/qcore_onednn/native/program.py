"""A run of nodes as one native call, planned once for each set of input shapes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx, nn

from qcore.plugins import CallCache, UnsupportedError
from qcore_onednn import _native
from qcore_onednn.native import layout
from qcore_onednn.native.compiled import Compiled, timed_steps
from qcore_onednn.native.kernels import Kernel
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.values import ARENA, FIRST_TENSOR, Memory, Value

_REMEMBERED_PLANS = 256
# Enough to pay for reading the weights once more.
_ROWS_PER_CHUNK = 96

new_tensor = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
"""`torch.empty_strided` without the dispatcher, as Inductor's code calls it."""


class _RefusedError(UnsupportedError):
    def __init__(self, node: fx.Node) -> None:
        super().__init__(f"no plan serves {node}")
        self.node = node


class NativeProgram(nn.Module):
    def __init__(
        self,
        mapped: fx.GraphModule,
        kernels: Mapping[fx.Node, Kernel],
        isa: _native.Kernels,
        around: Callable[[fx.Node], nn.Module],
    ) -> None:
        """`around(node)` runs the same nodes, for shapes that this one's kernel refuses."""
        super().__init__()
        self.mapped = mapped
        """The same nodes as modules."""
        self._kernels, self._isa, self._around = kernels, isa, around
        self._calls = CallCache(_REMEMBERED_PLANS)

    def forward(self, *inputs: Any) -> Any:
        call = self._calls.get(inputs, torch.get_num_threads(), self._plan)
        return (call or self.mapped.forward)(*inputs)

    __call__ = forward  # It has no hooks.

    def time_nodes(self, *inputs: Any) -> list[tuple[fx.Node, float]]:
        with timed_steps() as steps:
            self.forward(*inputs)
        times = [(step.node.meta.get("siblings", [step.node]), seconds) for step, seconds in steps]
        return [(node, seconds / len(nodes)) for nodes, seconds in times for node in nodes]

    def _plan(self, inputs: tuple[Any, ...], threads: int) -> Callable[..., Any]:
        try:
            return self._plan_call(inputs, threads)
        except _RefusedError as refusal:
            return self._around(refusal.node).forward

    def _plan_call(self, inputs: tuple[Any, ...], threads: int) -> Callable[..., Any]:
        return self._plan_for_shapes(inputs, threads, self.mapped.graph.output_node().args[0])

    def _plan_for_shapes(
        self, inputs: tuple[Any, ...], threads: int, results: Any
    ) -> Callable[..., Any]:
        plan = Plan(self._isa, threads, _chunks(inputs, threads))
        places = [index for index, x in enumerate(inputs) if isinstance(x, torch.Tensor)]

        def read_input(index: int) -> Any:
            x = inputs[index]
            return _input(plan, x, places.index(index)) if index in places else x

        values = self._add_steps(plan, self._kernels, read_input)
        if not plan.repays_threads:
            return self._plan_for_shapes(inputs, 1, results)
        return _PlannedCall(plan, places, fx.node.map_arg(results, values.__getitem__)).run

    def _add_steps(
        self, plan: Plan, kernels: Mapping[fx.Node, Kernel], read_input: Callable[[int], Any]
    ) -> dict[fx.Node, Any]:
        """Returns what stands for each node's result."""
        values: dict[fx.Node, Any] = {}
        try:
            for index, node in enumerate(self.mapped.graph.nodes):
                plan.current_node = node
                if node.op == "placeholder":
                    values[node] = read_input(index)
                elif node.op == "get_attr":
                    values[node] = Value.constant(getattr(self.mapped, node.target))
                elif node.op != "output":
                    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                    values[node] = kernels[node](plan, *args, **kwargs)
                _require_elements(values.get(node))
        except UnsupportedError as error:
            raise _RefusedError(plan.current_node) from error
        return values


class _PlannedCall:
    def __init__(self, plan: Plan, input_places: list[int], outputs: tuple[Any, ...]) -> None:
        self._input_places = input_places
        self._outputs: list[Any] = []
        base = FIRST_TENSOR + len(input_places)
        for value in outputs:
            if isinstance(value, Value):
                value = (
                    value
                    if _can_be_returned(value)
                    else layout.copied(plan, value, layout.natural_axis(value))
                )
                value.memory.place(base, 0)
                base += 1
                value = _Allocation(value.shape, value.layout.stride(), value.dtype)
            self._outputs.append(value)
        self._compiled = Compiled(plan, base)

    def run(self, *inputs: Any) -> list[Any]:
        addresses = [inputs[place].data_ptr() for place in self._input_places]
        outputs = []
        for output in self._outputs:
            if type(output) is _Allocation:
                output = new_tensor(output.shape, output.strides, output.dtype)
                addresses.append(output.data_ptr())
            outputs.append(output)
        self._compiled.run(self._compiled.threads, addresses)
        return outputs


class _Allocation:
    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        self.shape, self.strides, self.dtype = tuple(shape), strides, dtype


def _chunks(inputs: tuple[Any, ...], threads: int) -> int:
    """How many parts of a large batch keep their tensors in a core's cache. Only a guess at what
    the batch is: the plan itself finds out which steps can run part by part."""
    tensors = [x for x in inputs if isinstance(x, torch.Tensor) and x.dim() > 1]
    if not tensors:
        return 0
    first = tensors[0]
    channels = first.shape[1 if first.dim() > 3 else -1] if first.is_floating_point() else 1
    most = min(len(first), first.numel() // max(channels, 1) // _ROWS_PER_CHUNK)
    counts = range(most - most % threads, threads, -threads)
    return next((count for count in counts if len(first) % count == 0), 0)


def _input(plan: Plan, tensor: torch.Tensor, index: int) -> Value:
    if tensor.is_neg():  # As is the imaginary part of a conjugate.
        raise UnsupportedError("the memory holds the negated values")
    value = Value.like(tensor, Memory(0, FIRST_TENSOR + index))
    _require_elements(value)
    # Kernels read whole vectors of bytes, which is safe only within the arena.
    return (
        layout.copied(plan, value, layout.natural_axis(value))
        if tensor.dtype == torch.uint8
        else value
    )


def _require_elements(value: Any) -> None:
    if isinstance(value, Value) and 0 in value.shape:
        raise UnsupportedError("a tensor is empty")


def _can_be_returned(value: Value) -> bool:
    """Whether the steps can write straight into the caller's tensor."""
    memory, meta = value.memory, value.layout
    extent = 1 + sum(
        (size - 1) * step for size, step in zip(meta.shape, meta.stride(), strict=True)
    )
    fills_memory = memory.size == 4 * extent == 4 * meta.numel()
    return memory.base == ARENA and value.dtype == torch.float32 and fills_memory
