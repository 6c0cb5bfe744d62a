"""`qcore.export_onnx`."""

import importlib.util
import os
from typing import Any

import torch
from torch import nn

from qcore._capture import guards
from qcore._capture.captured import Captured
from qcore._capture.export import exclusive_export
from qcore._errors import QcoreError
from qcore._interface import example_tensors, input_names, output_names
from qcore._modes import plain_mode
from qcore._onnx.modules import traceable_model
from qcore._runtime.model import tiers_of

_OPSET = 20


def export_onnx(q: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model from `quantize` or `load` as ONNX with quantize and dequantize operators.

    Inputs are named after the parameters of `forward`. Each axis that the model allows is dynamic.
    """
    tiers = tiers_of(q)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise QcoreError(
            "Exporting needs qcore's extra `onnx`. Add its packages: pip install onnx onnxscript"
        )
    tiers.require_input_seen()
    if tiers.has_python_parts:
        raise QcoreError(
            "Parts of the model are Python code or hooks, which ONNX cannot hold: it has a "
            "recurrent layer, keeps state or branches on its data. Quantize and export a "
            "submodule that does not."
        )
    try:
        program = _translate(tiers.root.captured)
    except Exception as error:
        raise QcoreError(
            f"torch.onnx cannot translate the model ({_root_cause(error)}). Change that part of "
            "the float model, or export a submodule without it."
        ) from error
    try:
        program.save(path)
    except OSError as error:
        raise QcoreError(
            f"Cannot write {path}: {error.strerror}. Choose a writable folder with room for it."
        ) from error


class _Reordered(nn.Module):
    """A graph takes its inputs in the order of their names, and a caller expects `forward`'s."""

    def __init__(self, part: Captured) -> None:
        super().__init__()
        self.model, names = traceable_model(part.graph), input_names(part)
        places = {name: place for place, name in enumerate(part.signature.parameters.positional)}
        self.order = sorted(
            range(len(names)), key=lambda i: places.get(names[i].partition(".")[0], len(places))
        )

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*(inputs[self.order.index(i)] for i in range(len(inputs))))


def _translate(part: Captured) -> Any:
    from qcore._onnx.tidy import tidy

    with plain_mode(), torch.random.fork_rng(devices=[]), exclusive_export():
        model = _Reordered(part).eval()
        names, examples = input_names(part), _tracing_examples(part)
        inputs = tuple(examples[index] for index in model.order)
        axes = tuple(dict.fromkeys(range(each.dim()), torch.export.Dim.AUTO) for each in inputs)
        program: Any = torch.onnx.export(
            torch.export.export(model, inputs, dynamic_shapes=(axes,)),
            input_names=[names[index] for index in model.order],
            output_names=output_names(part),
            opset_version=_OPSET,
            verbose=False,
        )
    tidy(program)
    return program


def _tracing_examples(part: Captured) -> list[torch.Tensor]:
    """With 2 for each size of 1 that is free, or torch.onnx writes that 1 into inner shapes."""
    examples = example_tensors(part)
    for axis in range(max((each.dim() for each in examples), default=0)):
        wider = [
            each.repeat_interleave(2, axis) if each.shape[axis : axis + 1] == (1,) else each
            for each in examples
        ]
        if guards.hold(part.signature.guards, [each.shape for each in wider]):
            examples = wider
    return examples


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
