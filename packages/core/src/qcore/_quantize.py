"""`qcore.quantize`: the pipeline from a float model to a lowered one."""

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from torch import nn

from qcore._accuracy.rescue import rescue
from qcore._calibrate.batches import as_call, blaming, calibration_calls
from qcore._calibrate.run import calibrate
from qcore._capture import exclusions
from qcore._capture.calls import Call
from qcore._capture.convert import EXCLUDED
from qcore._capture.parts import capture_parts
from qcore._capture.snapshot import scratch_copy, snapshot
from qcore._capture.trial import Trial, run_trial
from qcore._errors import QcoreError
from qcore._modes import plain_mode
from qcore._registry import default_backend, load_backend
from qcore._runtime.model import QuantizedModel
from qcore._runtime.part import Part
from qcore._runtime.tiers import FirstCall, Tiers
from qcore._runtime.tree import quantize_tree
from qcore._simplify import simplify
from qcore._weights.table import WeightTable


def quantize(
    model: nn.Module,
    backend: str | None = None,
    *,
    calibration: Iterable[Any] | None = None,
    example_inputs: Any = None,
    exclude: Iterable[exclusions.Exclusion] | exclusions.Exclusion = (),
) -> QuantizedModel:
    """Return an int8 copy of `model` that runs on the CPU. `model` is not changed.

    Args:
        backend: The plugin to run on. By default, the best one installed for this CPU.
        calibration: Typical batches, read once. Each is a tensor, a tuple or list of positional
            arguments, a mapping of keyword arguments, or an (input, label) pair. Without them,
            scales are found at run time.
        example_inputs: One batch to capture the graph with, if there is no calibration. Without
            either, the first call captures it.
        exclude: Submodule paths, globs and module types to keep in float.
    """
    _check_model(model)
    chosen = default_backend() if backend is None else load_backend(backend)
    with plain_mode():
        tree = snapshot(model)
        tiers = Tiers(tree, chosen, dict.fromkeys(exclusions.resolve(tree, exclude), EXCLUDED))
        if calibration is not None:
            calls = calibration_calls(tree, calibration)
            first = next(calls)
            with blaming("calibration batch 0"):
                trial = run_trial(scratch_copy(tree), first)
            _run_pipeline(tiers, trial, itertools.chain([first], calls))
        elif example_inputs is not None:
            example = as_call(tree, example_inputs, "example_inputs")
            with blaming("example_inputs"):
                trial = run_trial(scratch_copy(tree), example)
            _run_pipeline(tiers, trial)
        else:
            FirstCall(tiers, _run_pipeline)
    return QuantizedModel(tiers)


def _run_pipeline(tiers: Tiers, trial: Trial, calibration: Iterable[Call] = ()) -> None:
    assert tiers.tree is not None
    excluded = frozenset(tiers.float_reasons)
    parts = capture_parts(tiers.tree, trial, excluded)
    for part in parts.values():
        simplify(part.graph)
    observers = calibrate(trial.model, parts, calibration)
    statistics = ChainMap(*(observer.statistics for observer in observers.values()))
    weights = WeightTable([part.graph for part in parts.values()], statistics)

    def lower(path: str) -> Part:
        return tiers.lower(
            path, dataclasses.replace(parts[path], graph=weights.apply(parts[path].graph))
        )

    lowered = {path: lower(path) for path in parts}
    for path, part in parts.items():
        if layers := rescue(part.graph, lowered[path].executable, weights, observers[path].samples):
            tiers.float_reasons |= {layer.name: str(layer.float_reason) for layer in layers}
            lowered[path] = lower(path)
    # The tree changes last, so that a first call which fails or is interrupted can be repeated.
    quantize_tree(tiers.tree, weights.find, frozenset(tiers.float_reasons), tiers.backend)
    tiers.install(lowered)


def _check_model(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise QcoreError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    for path, module in model.named_modules():
        where = f"The submodule {path}" if path else "The model"
        if isinstance(module, QuantizedModel) or hasattr(module, "_packed_params"):
            raise QcoreError(f"{where} is already quantized. Pass the float model.")
        if hasattr(module, "_concrete_type"):
            raise QcoreError(f"{where} is TorchScript. Pass the module that it was made from.")
    for name, parameter in model.named_parameters():
        is_checkable = parameter.is_cpu and not nn.parameter.is_lazy(parameter)
        if is_checkable and name.endswith("weight") and not parameter.isfinite().all():
            raise QcoreError(f"{name} holds NaN or infinity. Repair the float model first.")
