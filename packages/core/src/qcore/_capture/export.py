"""Capture one module with `torch.export`."""

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from qcore._capture import guards
from qcore._capture.calls import Call, Parameters, Signature, describe, is_plain
from qcore._capture.captured import Captured
from qcore._capture.convert import Origin, convert
from qcore._capture.layout import IgnoreLayout, unguarded
from qcore._capture.structure import Structure, flatten, unflatten
from qcore._errors import NotCapturableError

# Export is not thread-safe, and concurrent exports leave process-wide flags changed.
_LOCK = threading.RLock()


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
            with IgnoreLayout(flat):
                results.append(flatten(module.forward(*args, **kwargs), outputs, classes))
            return tuple(outputs)

        self._run, self.recorded = run, lambda: (results[-1], classes)

    def forward(self, *flat: torch.Tensor) -> tuple[Any, ...]:
        return self._run(*flat)


def capture(module: nn.Module, call: Call, origin: Origin) -> Captured:
    """Raises NotCapturableError if no graph can stand for `module.forward` on calls like this."""
    # Distinct and contiguous, so that the graph assumes no aliasing and no strides.
    call = call.map(lambda x: torch.empty(x.shape, dtype=x.dtype) if is_plain(x) else x)
    parameters = Parameters.of(module.forward)
    arguments, inputs = parameters.flatten(call)
    if not all(map(is_plain, inputs)):
        raise NotCapturableError("it takes a tensor that is not a dense one on the CPU")
    flat_call = _FlatCall(module, call, inputs)
    with _LOCK, _quietly():
        try:
            program, fakes = _export(flat_call, inputs)
        except Exception as error:
            summary = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise NotCapturableError(summary) from error
    signature = Signature(parameters, arguments, describe(inputs), guards.extract(fakes))
    return Captured(convert(program, origin), signature, *flat_call.recorded())


def _export(module: nn.Module, inputs: list[torch.Tensor]) -> tuple[Any, list[Any]]:
    from torch.fx.experimental import _config  # Slow to import, and loading a file needs none.

    axes = tuple(dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO) for tensor in inputs)
    # Without this setting, a size that is 1 in the example is taken to be 1 always.
    with _config.patch(backed_size_oblivious=True), torch.no_grad():  # type: ignore[attr-defined]
        program = torch.export.export(
            module, tuple(inputs), dynamic_shapes=(axes,) if axes else None
        )
        names = program.graph_signature.user_inputs
        fakes = [node.meta["val"] for node in program.graph.nodes if node.name in names]
        # This makes the graph functional. None of the model's code runs, so nothing is assumed.
        with unguarded(fakes):
            return program.run_decompositions({}), fakes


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
