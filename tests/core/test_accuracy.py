"""The recipe that keeps accuracy: ranges, rounding, smoothing, and the check of the result."""

import pytest
import torch
from torch import nn

import qcore
from qcore._calibrate.statistics import Statistics
from qcore._weights.rounding import round_balanced
from support.checks import assert_int8, assert_layers, assert_tracks, records
from support.models import batches, chain, conv


def snr_db(actual, expected):
    return 20 * torch.log10(expected.norm() / (actual - expected).norm())


def range_of(*tensors):
    statistics = Statistics(axis=1)
    for tensor in tensors:
        statistics.update(tensor)
    return statistics.range()


def test_rounding_errors_cancel_over_windows_and_filters():
    steps = torch.rand(16, 40, 3, 3) * 200 - 100
    errors = round_balanced(steps, 127) - steps
    assert errors.abs().max() < 1
    assert errors.sum((2, 3)).abs().max() < 1
    assert errors.sum((1, 2, 3)).abs().max() <= 0.501


def test_one_freak_value_does_not_set_the_range():
    x = torch.randn(64, 4, 64, 64)
    x[3, 1, 5, 5] = 300
    assert 4 < range_of(x).high.max() < 50


def test_steady_channels_keep_ranges_of_their_own():
    expected = range_of(torch.randn(32, 3, 16, 16) * torch.tensor([1, 10, 100]).view(3, 1, 1))
    assert (expected.high.diff() > 5 * expected.high[:-1]).all()


def test_channels_that_seldom_fire_get_room_for_what_calibration_missed():
    def features():
        return torch.randn(64, 200).mul(2.5).exp().clamp(max=300)

    assert (features() > range_of(features()).high).float().mean() < 0.002


def test_smoothing_saves_a_dense_layer_with_uneven_inputs(backend):
    model = chain(first=conv(), act=nn.ReLU(), last=conv())
    gains = torch.logspace(-1, 1, 32)
    model.first.weight *= gains.view(-1, 1, 1, 1)
    model.first.bias *= gains
    model.last.weight /= gains.view(1, -1, 1, 1)
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 12, 12))

    x = torch.randn(4, 32, 12, 12)
    assert snr_db(q(x), model(x)) > 26
    assert_int8(q)


def test_batch_norms_guide_the_weights_without_data():
    model = chain(first=conv(), norm=nn.BatchNorm2d(32, momentum=None), act=nn.ReLU(), last=conv())
    gains = torch.logspace(-1, 1, 32)
    model.norm.weight *= gains
    model.last.weight /= gains.view(1, -1, 1, 1)
    model.train()(torch.randn(16, 32, 12, 12))
    q = qcore.quantize(model.eval(), backend="reference")

    x = torch.randn(4, 32, 12, 12)
    assert snr_db(q(x), model(x)) > 32
    assert_int8(q)


class Fragile(nn.Module):
    """`harmful` takes a small difference of large inputs, which no 8-bit scale can resolve."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(64, 64), nn.Linear(64, 64)
        self.harmful = nn.Linear(128, 64, bias=False)
        self.harmful.weight.copy_(torch.cat([torch.eye(64), -torch.eye(64)], dim=1))

    def forward(self, x):
        carrier = 1000 * torch.sin(x)
        return self.last(self.harmful(torch.cat([carrier + self.first(x), carrier], dim=-1)))


def test_collapsed_outputs_return_the_harmful_layer_alone_to_float(backend):
    model = Fragile().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(16, 64))

    for x in (torch.randn(16, 64), torch.randn(2, 5, 64)):
        assert_tracks(q(x), model(x))
    assert_layers(q, "int8", "first", "last")
    assert_layers(q, "float", "harmful")
    assert "dB" in records(q, "harmful")[0].reason


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_comes_out_as_in_float(backend, calibrated, value):
    model = chain(first=conv(), act=nn.ReLU(), pool=nn.MaxPool2d(2), last=conv())
    data = {"calibration": batches(2, 32, 8, 8)} if calibrated else {}
    q = qcore.quantize(model, backend=backend, **data)

    x = torch.randn(2, 32, 8, 8)
    x[1, 5, 3, 3] = value
    output, expected = q(x), model(x)
    assert_tracks(output[0], expected[0])
    assert not output[1].isfinite().any()
    assert_int8(q)


def test_collapse_is_noticed_in_a_model_that_returns_only_labels():
    class Labels(Fragile):
        def forward(self, x):
            return super().forward(x).argmax(1)

    model, x = Labels().eval(), torch.randn(200, 64)
    q = qcore.quantize(model, backend="onednn", calibration=batches(64, 64))
    assert (q(x) == model(x)).float().mean() > 0.9
    assert_layers(q, "float", "harmful")
    assert_layers(q, "int8", "first")


def test_too_few_rows_leave_the_scales_to_run_time(backend):
    model = chain(first=nn.Linear(16, 16), act=nn.ReLU(), last=nn.Linear(16, 64))
    q = qcore.quantize(model, backend=backend, calibration=[0.1 * torch.randn(1, 16)])

    x = torch.randn(32, 16)
    assert_tracks(q(x), model(x))
    assert_int8(q)
