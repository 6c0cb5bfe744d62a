"""A transformer's layers as one native call, planned once for each power of two of tokens."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from qcore.plugins import UnsupportedError
from qcore_onednn import _native
from qcore_onednn.native.compiled import Compiled
from qcore_onednn.native.kernels import Kernel, attention, tokens
from qcore_onednn.native.nodes import dtype_of, shape_of
from qcore_onednn.native.plan import Plan
from qcore_onednn.native.program import NativeProgram, new_tensor
from qcore_onednn.native.tokens.groups import group
from qcore_onednn.native.tokens.interface import DENSE_ROLES, Interface, Role
from qcore_onednn.native.tokens.region import Axes
from qcore_onednn.native.values import FIRST_TENSOR, Memory, Value

_FEWEST_PLANNED_TOKENS = 32
_REMEMBERED_PLANS = 32
_REMEMBERED_BATCHES = 256

Strides = tuple[int, int, int]
"""As in csrc/steps.h."""


class TokenProgram(NativeProgram):
    """Calls that do not fit its interface get the plans of an ordinary program."""

    def __init__(self, mapped: fx.GraphModule, *args: Any) -> None:
        super().__init__(mapped, *args)
        self._interface = Interface(mapped.graph)
        self._bases = {node: base for base, node in enumerate(self._interface.roles, FIRST_TENSOR)}
        self._compiled = functools.lru_cache(_REMEMBERED_PLANS)(self._compile)
        self._scheduled = functools.lru_cache(_REMEMBERED_BATCHES)(self._schedule)

    def _plan_call(self, inputs: tuple[Any, ...], threads: int) -> Callable[..., Any]:
        interface = self._interface
        given = dict(zip(interface.inputs, inputs, strict=True))
        sizes = interface.sizes(given)
        if sizes is None or sizes[1] > attention.MOST_KEYS:
            return self._plan_ordinary(inputs, threads)
        strided = [
            interface.roles.get(node) in DENSE_ROLES and not _has_dense_rows(x)
            for node, x in given.items()
        ]
        if any(strided):
            return lambda *inputs: self.forward(
                *(
                    x.contiguous() if copies else x
                    for x, copies in zip(inputs, strided, strict=True)
                )
            )
        samples, length = sizes
        places = [interface.inputs.index(node) for node in interface.roles]
        strides = tuple(_strides(given[node], role) for node, role in interface.roles.items())
        witnesses = [
            _witness(given[node], interface.roles[node], self._bases[node] - FIRST_TENSOR)
            for node in interface.witnesses
        ]
        shapes = [each.shape(samples, length) for each in interface.outputs]
        layouts = [(shape, Value.new(shape, torch.float32).layout.stride()) for shape in shapes]

        def run(*inputs: Any) -> Any:
            addresses = [inputs[place].data_ptr() for place in places]
            live = _native.live_lengths(witnesses, addresses, samples, length)
            compiled, team, batch = self._scheduled(threads, strides, length, *live)
            if compiled is None:
                return self.mapped.forward(*inputs)
            outputs = [new_tensor(shape, steps, torch.float32) for shape, steps in layouts]
            compiled.run(team, addresses + [each.data_ptr() for each in outputs], batch)
            return outputs

        return run

    def _plan_ordinary(self, inputs: tuple[Any, ...], threads: int) -> Callable[..., Any]:
        """It leaves the pooling to torch."""
        outputs = self._interface.outputs
        sources = [each.source for each in outputs]
        planned = self._plan_for_shapes(inputs, threads, sources)

        def run(*inputs: Any) -> Any:
            given = dict(zip(self._interface.inputs, inputs, strict=True))
            return [
                each.finish(x, given) for each, x in zip(outputs, planned(*inputs), strict=True)
            ]

        return run

    def _schedule(
        self, threads: int, strides: tuple[Strides, ...], length: int, *live: int
    ) -> tuple[Compiled | None, int, _native.Batch]:
        """The plan, its number of threads and its batch."""
        groups = group(live, threads)
        rows = max(_FEWEST_PLANNED_TOKENS, 1 << (groups.most_tokens - 1).bit_length())
        compiled = self._compiled(rows, 1 if groups.is_split else threads)
        team = compiled.threads if compiled and not groups.is_split else threads
        by_base = [(0, 0, 0)] * FIRST_TENSOR + list(strides)
        return compiled, team, _native.Batch(length, by_base, *groups)

    def _compile(self, rows: int, threads: int) -> Compiled | None:
        """Planned as a single sample of `rows` tokens."""
        plan, outputs = Plan(self._isa, threads, token_rows=rows), self._interface.outputs
        kernels = dict(self._kernels)
        for node, axes in self._interface.reshapes.items():
            kernels[node] = _to_shape(kernels[node], shape_of(node), axes, rows)
        first_output = FIRST_TENSOR + len(self._bases)
        try:
            values = self._add_steps(plan, kernels, functools.partial(self._read, plan, rows))
            for base, output in enumerate(outputs, first_output):
                plan.current_node = output.source
                if output.is_pooled:
                    divisor = self._bases[output.divisor] if output.divisor else 0
                    tokens.pool(plan, values[output.source], base, divisor)
                else:
                    tokens.unpack(plan, values[output.source], base, output.only_first)
        except UnsupportedError:
            return None
        return Compiled(plan, first_output + len(outputs))

    def _read(self, plan: Plan, rows: int, place: int) -> Value | None:
        node = self._interface.inputs[place]
        match self._interface.roles.get(node):
            case Role.INDICES:
                entries = min(len(user.meta["reference"].values) for user in node.users)
                return tokens.pack_indices(plan, self._bases[node], rows, entries)
            case Role.ROWS:
                return tokens.pack_floats(plan, self._bases[node], rows, shape_of(node)[-1])
            case Role.MASK:  # Its strides come with each call.
                layout = torch.empty(rows, dtype=dtype_of(node), device="meta")
                return Value(Memory(0, self._bases[node]), layout)
        return None


def pooling(*_: Any, **__: Any) -> None:
    """Stands for the kernel of a node that is run as part of an `Output`."""


def _has_dense_rows(x: torch.Tensor) -> bool:
    return x.shape[-1] == 1 or x.stride(-1) == 1


def _to_shape(reshape: Kernel, example: tuple[int, ...], axes: Axes, rows: int) -> Kernel:
    planned = dict(zip(axes, (1, rows), strict=True))
    shape = [planned.get(axis, size) for axis, size in enumerate(example)]
    return lambda plan, value, _: reshape(plan, value, shape)


def _strides(x: torch.Tensor, role: Role) -> Strides:
    steps = [step * x.itemsize * (size > 1) for size, step in zip(x.shape, x.stride(), strict=True)]
    if role is Role.MASK:
        sample, head, position, _ = [0] * (4 - len(steps)) + steps
        return sample, head, position
    steps = [0] * (2 - len(steps)) + steps
    return steps[0], 0, steps[1]


def _witness(x: torch.Tensor, role: Role, tensor: int) -> _native.Witness:
    kinds = _native.WitnessKind
    if role is Role.ROWS:
        return _native.Witness(kinds.factor, tensor, _strides(x, role), x.shape[-1])
    kind = kinds.bool_mask if x.dtype == torch.bool else kinds.float_mask
    return _native.Witness(kind, tensor, _strides(x, role), x.shape[-3] if x.dim() > 2 else 1)
