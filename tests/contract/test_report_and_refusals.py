"""The report, exclusions and refusals."""

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_int8, assert_int8_or_explained, assert_layers, assert_tracks
from support.models import batches, chain, conv, mlp


def test_layers_reported_as_int8_run_no_float_kernel(backend):
    model = chain(features=conv(), flatten=nn.Flatten(), head=nn.Linear(32 * 4 * 4, 256))
    q = qcore.quantize(model, backend=backend, calibration=batches(16, 32, 4, 4))

    x = torch.randn(16, 32, 4, 4)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        q(x)
    float_kernels = {"aten::addmm", "aten::mm", "aten::bmm", "aten::convolution"}
    assert not float_kernels & {event.name for event in profile.events()}


def test_excluded_layer_stays_in_float_and_lowers_the_share(backend):
    model = mlp()
    q = qcore.quantize(model, backend=backend, calibration=batches(32, 128), exclude=["last"])

    x = torch.randn(32, 128)
    assert_tracks(q(x), model(x))
    assert qcore.report(q).int8_share == pytest.approx(2 / 3, abs=0.01)
    assert_layers(q, "float", "last")
    assert_int8_or_explained(q, "last")


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        pytest.param({"exclude": ["lsat"]}, "lsat", id="unknown_layer"),
        pytest.param({"backend": "fbgem2"}, "fbgem2", id="unknown_backend"),
        pytest.param({"calibration": []}, "(?i)calibration", id="no_batches"),
    ],
)
def test_mistaken_argument_is_refused_with_its_cause(backend, mistake, cause):
    arguments = {"backend": backend, "calibration": batches(32, 128), **mistake}
    with pytest.raises(qcore.QcoreError, match=cause):
        qcore.quantize(mlp(), **arguments)
