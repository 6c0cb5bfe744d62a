"""Awkward numbers."""

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_int8, assert_int8_or_explained, assert_layers, assert_tracks
from support.models import batches, chain, conv, mlp
from support.processes import WITHOUT_VNNI, run_fresh


@pytest.mark.parametrize("origin", ["quantized_there", "loaded_there"])
def test_large_products_do_not_saturate_without_vnni(backend, origin, tmp_path):
    """Without VNNI, two neighbouring full-range products overflow a 16-bit partial sum."""
    model = chain(only=nn.Linear(128, 64, bias=False))
    model.only.weight.fill_(0.25)
    x = torch.linspace(0, 1, 32)[:, None].repeat(1, 128)
    torch.save((model, x, backend), tmp_path / "job.pt")
    if origin == "loaded_there":
        qcore.save(qcore.quantize(model, backend=backend, calibration=[x]), tmp_path / "saved")

    script = """
        import os
        model, x, backend = torch.load("job.pt", weights_only=False)
        if os.path.exists("saved"):
            q = qcore.load("saved")
        else:
            q = qcore.quantize(model, backend=backend, calibration=[x])
        result = q(x), qcore.report(q).int8_share
    """
    output, int8_share = run_fresh(script, tmp_path, WITHOUT_VNNI)
    assert_tracks(output, model(x))
    assert int8_share >= 0.99


@pytest.mark.parametrize("blocked", [torch.finfo().min, -torch.inf], ids=["lowest", "infinite"])
def test_additive_mask_before_softmax_does_not_swamp_the_scores(backend, blocked):
    class MaskedScores(nn.Module):
        def __init__(self):
            super().__init__()
            self.score = nn.Linear(128, 64)

        def forward(self, x, mask):
            return torch.softmax(self.score(x) + mask, dim=-1)

    model = MaskedScores().eval()
    mask = torch.zeros(32, 64)
    mask[:, 48:] = blocked
    q = qcore.quantize(model, backend=backend, calibration=[(x, mask) for x in batches(32, 128)])

    x = torch.randn(32, 128)
    output = q(x, mask)
    assert_tracks(output, model(x, mask))
    assert not output[:, 48:].any()
    assert_int8(q)


def test_nan_in_calibration_is_refused(backend):
    calibration = batches(32, 128)
    calibration[1][3, 5] = torch.nan
    with pytest.raises(qcore.QcoreError, match="batch 1 is not finite"):
        qcore.quantize(mlp(), backend=backend, calibration=calibration)


def test_activation_that_is_always_zero_leaves_the_next_bias_standing(backend):
    model = chain(first=conv(), dead=conv(), act=nn.ReLU(), last=conv())
    model.dead.bias.fill_(-100.0)
    model.first.weight[0] = 0.0
    calibration = [torch.zeros(4, 32, 8, 8), *batches(4, 32, 8, 8)]
    q = qcore.quantize(model, backend=backend, calibration=calibration)

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_layers(q, "int8", "first")


@pytest.mark.parametrize("groups", [1, 64], ids=["dense", "depthwise"])
def test_filter_with_vanishing_weights_still_outputs_its_bias(backend, groups):
    """Such a bias does not fit in an int32 at the scale of input times weight."""
    model = chain(first=nn.Conv2d(64, 64, 1), last=conv(64, 64, groups=groups))
    model.last.weight[7] *= 1e-8
    model.last.bias[7] = 2.0
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 64, 8, 8))

    x = torch.randn(4, 64, 8, 8)
    output, expected = q(x), model(x)
    assert_tracks(output, expected)
    assert_tracks(output[:, 7], expected[:, 7])
    assert_int8(q, share=0.85)


def test_quiet_channels_survive_beside_loud_ones(backend):
    """One scale for the stem's output would erase channels that the depthwise conv amplifies."""
    model = chain(
        stem=conv(3, 32, bias=False),
        act=nn.Hardswish(),
        depthwise=conv(groups=32, bias=False),
        project=nn.Conv2d(32, 128, 1),
    )
    gains = torch.logspace(-1, 1.7, 32).view(32, 1, 1, 1)
    model.stem.weight *= gains
    model.depthwise.weight /= gains / 4
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 3, 12, 12))

    x = torch.randn(4, 3, 12, 12)
    assert_tracks(q(x), model(x))
    assert_int8(q, share=0.7)
    assert_int8_or_explained(q, "depthwise")


def test_scores_survive_concatenation_with_pixel_coordinates(backend):
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.boxes, self.scores = nn.Linear(128, 32), nn.Linear(128, 32)

        def forward(self, x):
            return torch.cat([self.boxes(x).sigmoid() * 512, self.scores(x).sigmoid()], dim=1)

    model = Detector().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(32, 128))

    x = torch.randn(32, 128)
    assert_tracks(q(x), model(x), per_dim=1)
    assert_int8(q)
