"""`qcore.quantize`: check what the user passed, and start the pipeline."""

import itertools
from collections.abc import Iterable
from typing import Any

from torch import nn

from qcore._accuracy.goal import Evaluate, Goal
from qcore._calibrate.batches import as_call, blaming, calibration_calls
from qcore._capture import exclusions
from qcore._capture.calls import Call
from qcore._capture.convert import EXCLUDED
from qcore._capture.snapshot import scratch_copy, snapshot
from qcore._capture.trial import run_trial
from qcore._errors import QcoreError
from qcore._modes import plain_mode
from qcore._pipeline import Pipeline, finish_without_data
from qcore._registry import default_backend, load_backend
from qcore._runtime.model import QuantizedModel
from qcore._runtime.tiers import FirstCall, Tiers


def quantize(
    model: nn.Module,
    backend: str | None = None,
    *,
    calibration: Iterable[Any] | None = None,
    example_inputs: Any = None,
    exclude: Iterable[exclusions.Exclusion] | exclusions.Exclusion = (),
    evaluate: Evaluate | None = None,
    max_drop: float | None = None,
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
        evaluate: Scores a model, higher for better. It gets a float copy, then int8 candidates.
        max_drop: The largest drop in that score that you accept. As few layers as it takes stay
            in float, and if no int8 model will do, that is a QcoreError.
    """
    check_model(model)
    goal = Goal.of(evaluate, max_drop)
    chosen = default_backend() if backend is None else load_backend(backend)
    with plain_mode():
        tree = snapshot(model)
        tiers = Tiers(tree, chosen, dict.fromkeys(exclusions.resolve(tree, exclude), EXCLUDED))
        calls: Iterable[Call] = ()
        if calibration is not None:
            later = calibration_calls(tree, calibration)
            # Copied, because a loader may write its next batch over this one.
            example, source = next(later).copy(), "calibration batch 0"
            calls = itertools.chain([example], later)
        elif example_inputs is not None:
            example, source = as_call(tree, example_inputs, "example_inputs"), "example_inputs"
        elif goal:
            raise QcoreError(
                "evaluate= needs a typical batch to rank the layers on. "
                "Pass calibration= or example_inputs= too."
            )
        else:
            FirstCall(tiers, finish_without_data)
            return QuantizedModel(tiers)
        with blaming(source):
            trial = run_trial(scratch_copy(tree), example)
        pipeline = Pipeline(tiers, trial, calls)
        if goal:
            pipeline.finish_within(goal, example)
        else:
            pipeline.finish()
    return QuantizedModel(tiers)


def check_model(model: nn.Module) -> None:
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
