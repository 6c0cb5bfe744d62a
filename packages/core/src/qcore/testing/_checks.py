"""What must hold for each case. A check raises NonconformityError."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
from torch import fx, nn

import qcore
from qcore import plugins
from qcore.testing._compare import (
    NonconformityError,
    are_equal,
    expect,
    expect_close,
    expect_same_steps,
)
from qcore.testing._subject import Subject

_MIN_DB_TO_REFERENCE = 30
_MIN_DB_TO_FLOAT = 20
_THREADS = 3
_SUMS = plugins.Layer.sums


class _SideBySide(fx.Interpreter):
    """Runs the reference model, and each mapped module on the same input as its reference."""

    def run_node(self, n: fx.Node) -> Any:
        if n.op != "call_module":
            return super().run_node(n)
        reference, mapped = n.meta["reference"], self.fetch_attr(str(n.target))
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        expected = reference(*args, **kwargs)
        subject = f"the module for {getattr(reference, 'name', n.name)} ({reference.pattern})"
        expect_same_steps(mapped(*args, **kwargs), expected, subject)
        return expected


def runs_in_int8(subject: Subject) -> None:
    if subject.declined:
        return
    pattern = subject.case.pattern
    layers = [each for each in qcore.report(subject.q).layers if each.pattern == pattern]
    expect(layers, f"the report shows no {pattern}")
    for layer in layers:
        expect(layer.dtype == "int8", f"{layer.name} runs in float, because {layer.reason}")


def matches_the_reference(subject: Subject) -> None:
    interpreter = _SideBySide(subject.mapped)
    interpreter.extra_traceback = False
    expected = interpreter.run(subject.x)
    outputs = subject.q(subject.x)
    expect_close(outputs, expected, _MIN_DB_TO_REFERENCE, "the lowered against the reference model")


def is_mapped_and_lowered(subject: Subject) -> None:
    with mock.patch.object(plugins.Layer, "sums", autospec=True, side_effect=_SUMS) as sums:
        subject.q(subject.x)
    expect(not sums.called, "a layer still runs on the reference model's float arithmetic")
    if subject.backend.lower.get_hookimpls():
        lowered = subject.backend.lower(model=subject.mapped)
        expect(isinstance(lowered, nn.Module), "qcore_lower returns no module")


def tracks_float_at_any_size_and_layout(subject: Subject) -> None:
    x = subject.x
    inputs = {"the example": x, "other strides": x.mT.contiguous().mT, "fewer samples": x[:13:2]}
    if x.dim() > 2 and subject.case.ops[0] in plugins.LAYERS:
        inputs["a smaller image"] = x[..., :-1]
    for name, each in inputs.items():
        expect_close(subject.q(each), subject.model(each), _MIN_DB_TO_FLOAT, f"float, on {name}")


def refuses_too_few_channels(subject: Subject) -> None:
    """Core does not check this, and an engine that does not either reads past its input."""
    try:
        subject.q(subject.x[:, 1:])
    except RuntimeError:
        return
    raise NonconformityError("an input with too few channels gets an answer")


def keeps_samples_apart(subject: Subject) -> None:
    loud = torch.cat([subject.x[:1], 100 * subject.x[1:]])
    beside_loud, alone = ([y[:1] for y in subject.q(x)] for x in (loud, loud[:1]))
    expect_close(beside_loud, alone, _MIN_DB_TO_REFERENCE, "a sample alone and beside louder ones")


def leaves_inputs_and_results_alone(subject: Subject) -> None:
    x = subject.x.clone()
    results = subject.q(x)
    expect(torch.equal(x, subject.x), "a call changes its input")
    kept = [each.clone() for each in results]
    subject.q(-x)
    expect(are_equal(results, kept), "a call changes an earlier result")


def does_not_hide_nan(subject: Subject) -> None:
    x = subject.x.clone()
    x[0] = torch.nan
    expect(all(y[0].isnan().any() for y in subject.q(x)), "a NaN comes out as a number")


def is_repeatable_in_copies_and_threads(subject: Subject) -> None:
    inputs = [subject.x.roll(shift, 0) for shift in range(_THREADS)]
    with ThreadPoolExecutor(_THREADS) as pool:
        results = list(pool.map(copy.deepcopy(subject.q), inputs))
    same = all(map(are_equal, results, map(subject.q, inputs)))
    expect(same, "a copy that several threads call gives other results")


CHECKS = (
    runs_in_int8,
    matches_the_reference,
    is_mapped_and_lowered,
    tracks_float_at_any_size_and_layout,
    refuses_too_few_channels,
    keeps_samples_apart,
    leaves_inputs_and_results_alone,
    does_not_hide_nan,
    is_repeatable_in_copies_and_threads,
)
