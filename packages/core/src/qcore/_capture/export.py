"""Capture one module with `torch.export`."""

import contextlib
import io
import logging
import pickle
import random
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch._decomp import get_decompositions

from qcore._capture import guards
from qcore._capture.calls import Call, Parameters, Signature, describe, is_plain
from qcore._capture.captured import Captured
from qcore._capture.convert import Origin, convert
from qcore._capture.layout import IgnoreLayout, unguarded
from qcore._capture.structure import Structure, flatten, unflatten
from qcore._errors import NotCapturableError

# Export is not thread-safe, and concurrent exports leave process-wide flags changed.
EXPORT_LOCK = threading.RLock()
# A batch norm by its input's own statistics, which is also how weights are standardized. The
# operator does not check its arguments, so a graph holds its arithmetic instead.
_SPELLED_OUT = [torch.ops.aten._native_batch_norm_legit.no_stats]


class _FlatCall(nn.Module):
    """Tensors in, tensors out, so that export needs to know none of the user's containers."""

    def __init__(self, module: nn.Module, call: Call, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.module = module
        tensors: list[torch.Tensor] = []
        argument_classes: dict[str, type] = {}
        structure = flatten(tuple(call), tensors, argument_classes)
        order = [[id(each) for each in inputs].index(id(tensor)) for tensor in tensors]
        results: list[Structure] = []
        classes: dict[str, type] = {}

        # A closure, because export undoes changes to a module's attributes.
        def run(*flat: torch.Tensor) -> tuple[Any, ...]:
            args, kwargs = unflatten(structure, (flat[index] for index in order), argument_classes)
            outputs: list[Any] = []
            before, draws = _contents((args, kwargs)), _random_state()
            with IgnoreLayout(flat):
                results.append(flatten(module.forward(*args, **kwargs), outputs, classes))
            if _contents((args, kwargs)) != before:
                raise NotCapturableError("it changes a container that it is given")
            if _random_state() != draws:
                raise NotCapturableError("it draws random numbers outside torch")
            return tuple(outputs)

        self._run, self.recorded = run, lambda: (results[-1], classes)

    def forward(self, *flat: torch.Tensor) -> tuple[Any, ...]:
        return self._run(*flat)


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _contents(arguments: Any) -> tuple[Structure, list[int]]:
    tensors: list[torch.Tensor] = []
    return flatten(arguments, tensors, {}), list(map(id, tensors))


def capture(module: nn.Module, call: Call, origin: Origin) -> Captured:
    """Raises NotCapturableError if no graph can stand for `module.forward` on calls like this."""
    # Distinct and contiguous, so that the graph assumes no aliasing and no strides.
    call = call.map(lambda x: torch.empty(x.shape, dtype=x.dtype) if is_plain(x) else x)
    parameters = Parameters.of(module.forward)
    arguments, inputs = parameters.flatten(call)
    if not all(map(is_plain, inputs)):
        raise NotCapturableError("it takes a tensor that is not a dense one on the CPU")
    flat_call = _FlatCall(module, call, inputs)
    with exclusive_export():
        try:
            program, fakes = _export(flat_call, inputs)
        except Exception as error:
            summary = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise NotCapturableError(summary) from error
    signature = Signature(parameters, arguments, describe(inputs), guards.extract(fakes))
    return Captured(convert(program, origin), signature, *flat_call.recorded())


def _export(module: nn.Module, inputs: list[torch.Tensor]) -> tuple[Any, list[Any]]:
    try:
        return _trace(module, inputs, broadcasts=False)
    except Exception:
        # A free size cannot broadcast, so a mask of shape (N, 1, H, W) needs its 1 fixed.
        if not any(1 in tensor.shape[1:] for tensor in inputs):
            raise
        return _trace(module, inputs, broadcasts=True)


def _trace(
    module: nn.Module, inputs: list[torch.Tensor], broadcasts: bool
) -> tuple[Any, list[Any]]:
    axes = tuple(
        {
            axis: torch.export.Dim.AUTO
            for axis, size in enumerate(tensor.shape)
            if not (broadcasts and axis and size == 1)
        }
        for tensor in inputs
    )
    with torch.no_grad():
        program = torch.export.export(
            module, tuple(inputs), dynamic_shapes=(axes,) if axes else None
        )
        names = program.graph_signature.user_inputs
        fakes = [node.meta["val"] for node in program.graph.nodes if node.name in names]
        # This makes the graph functional. None of the model's code runs, so nothing is assumed.
        with unguarded(fakes):
            return program.run_decompositions(get_decompositions(_SPELLED_OUT)), fakes


@contextlib.contextmanager
def exclusive_export() -> Iterator[None]:
    """The setting in which qcore calls `torch.export`: quiet, and one thread at a time."""
    from torch.fx.experimental import _config  # Slow to import, and loading a file needs none.

    # Without this option, a size that is 1 in the example is taken to be 1 always.
    with EXPORT_LOCK, _quietly(), _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        yield


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Export warns, logs and prints when it fails, which here is no news for the user."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)
