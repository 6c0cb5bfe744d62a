"""Capture a further graph of a module that is already quantized, for a call of a new form."""

import torch
from torch import nn

from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._capture.convert import Origin
from qcore._capture.export import capture
from qcore._capture.parts import must_stay_python
from qcore._capture.trial import run_trial
from qcore._errors import NotCapturableError
from qcore._ir.interpreter import has_constant_table, has_constant_weight
from qcore._runtime.forward import bare_copy
from qcore._runtime.parameter import Int8Parameter
from qcore._simplify import simplify
from qcore._weights.quantized import QuantizedWeight
from qcore._weights.table import identity, swapped_groups


def capture_variant(module: nn.Module, call: Call) -> Captured:
    """The graph shares the module's int8 weights, and finds its scales at run time."""
    stand_ins: dict[int, torch.Tensor] = {}
    weights: dict[object, QuantizedWeight] = {}
    for each in module.parameters():
        if isinstance(each, Int8Parameter):
            stand_in = stand_ins[id(each)] = nn.Parameter(each.dequantize(), requires_grad=False)
            is_turned = each.dim() == 2 and each.swapped_groups
            key = (
                (identity(stand_in.t()), 0)
                if is_turned
                else (identity(stand_in), each.swapped_groups)
            )
            weights[key] = each.weight
    model = bare_copy(module, stand_ins)
    try:
        trial = run_trial(model, call)
    except Exception as error:  # The module's own code will say what is wrong with the call.
        raise NotCapturableError(str(error)) from error
    if must_stay_python(model, trial):
        raise NotCapturableError("it keeps state")
    captured = capture(model, call, Origin(model, "", frozenset()))
    simplify(captured.graph)
    for node in captured.graph.nodes:
        if has_constant_weight(node) or has_constant_table(node):
            weight = node.args["weight"]
            node.args["weight"] = weights.get((identity(weight), swapped_groups(node)), weight)
    return captured
