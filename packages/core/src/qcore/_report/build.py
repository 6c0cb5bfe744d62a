"""`qcore.report`."""

import dataclasses
from typing import Any

from torch import nn

from qcore._accuracy.damage import Damage, rank_damage
from qcore._calibrate.batches import as_call, blaming, require_typical
from qcore._capture.calls import Call
from qcore._capture.convert import EXCLUDED
from qcore._capture.snapshot import scratch_copy, snapshot
from qcore._capture.trial import run_trial
from qcore._errors import QcoreError
from qcore._modes import plain_mode
from qcore._pipeline import float_parts
from qcore._quantize import check_model
from qcore._report.layers import list_layers
from qcore._report.records import Report
from qcore._report.timing import stand_in, time_call, time_layers
from qcore._runtime.model import tiers_of
from qcore._runtime.tiers import Tiers


def report(q: nn.Module, inputs: Any = None, *, model: nn.Module | None = None) -> Report:
    """Describe a model from `quantize` or `load`, layer by layer.

    Args:
        inputs: One batch, in any form that calibration takes, on which to time the layers.
        model: The float model, of which `q` keeps no copy. With it, the layers are also ranked
            by the damage that they do to the outputs on `inputs`.
    """
    tiers = tiers_of(q)
    if inputs is None:
        if model is not None:
            raise QcoreError("Ranking the layers takes data. Pass a batch: report(q, inputs, ...).")
        return _describe(tiers)
    with plain_mode():
        call = as_call(stand_in(tiers) if tiers.tree is None else tiers.tree, inputs, "inputs")
        require_typical(call, "inputs")
        runner = q if tiers.is_waiting else stand_in(tiers)
        with blaming("inputs"):
            call.copy().run(runner)
        damage = () if model is None else _rank(model, tiers, call)
        return dataclasses.replace(
            _describe(tiers, call), seconds=time_call(tiers, call), damage=damage
        )


def _describe(tiers: Tiers, timed: Call | None = None) -> Report:
    layers, measured = list_layers(tiers), tiers.measurements
    times = time_layers(tiers, layers, timed) if timed else {}
    return Report(
        tiers.backend.name,
        tuple(
            dataclasses.replace(each, seconds=times.get(place)) for place, each in layers.items()
        ),
        measured.float_bytes,
        measured.quantized_bytes,
        measured.snr_db,
    )


def _rank(model: nn.Module, tiers: Tiers, call: Call) -> tuple[Damage, ...]:
    check_model(model)
    tree = snapshot(model)
    with blaming("inputs"):
        trial = run_trial(scratch_copy(tree), call)
    excluded = (path for path, reason in tiers.float_reasons.items() if reason == EXCLUDED)
    return tuple(rank_damage(tree, float_parts(tree, trial, excluded), tiers, call))
