"""Rewrites that must keep the model's meaning."""

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_int8, assert_int8_or_explained, assert_layers, assert_tracks
from support.models import batches, chain, conv, trained


def test_conv_add_leaves_a_residual_intact_for_later_readers(backend):
    class ReusedResidual(nn.Module):
        def __init__(self):
            super().__init__()
            self.skip, self.body, self.side = conv(), conv(), conv()

        def forward(self, x):
            skip = self.skip(x)
            total = self.body(x) + skip
            return total, skip, self.side(skip) + x

    model = ReusedResidual().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    original = x.clone()
    first, second = q(x), q(x)
    assert torch.equal(x, original)
    assert_tracks(first, model(x))
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    assert_int8(q)


@pytest.mark.parametrize("calibrated_size", [1, 6], ids=["calibrated_so", "only_at_run_time"])
def test_conv_add_broadcasts_in_either_operand_order(backend, calibrated_size):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = conv(), conv()

        def forward(self, x, shift):
            return self.left(x) + shift, shift + self.right(x)

    model = Shifted().eval()
    shifts = batches(4, 32, calibrated_size, calibrated_size)
    calibration = zip(batches(4, 32, 6, 6), shifts, strict=True)
    q = qcore.quantize(model, backend=backend, calibration=calibration)

    x, shift = torch.randn(4, 32, 6, 6), torch.randn(4, 32, 1, 1).clamp(-2.5, 2.5)
    assert_tracks(q(x, shift), model(x, shift))
    assert_int8(q)


def test_in_place_relu_counts_even_when_its_result_is_discarded(backend):
    class Discarding(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act, self.last = conv(), nn.ReLU(inplace=True), conv()

        def forward(self, x):
            hidden = self.first(x)
            self.act(hidden)
            return self.last(hidden)

    model = Discarding().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_int8(q)


def test_batch_norm_after_one_call_of_a_shared_conv_spares_the_other(backend):
    class SharedConv(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared, self.norm = conv(), trained(nn.BatchNorm2d(32))

        def forward(self, x):
            return self.norm(self.shared(x)), self.shared(x.flip(-1))

    model = SharedConv().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_int8(q)


@pytest.mark.parametrize(
    ("shape", "affine"),
    [((4, 64, 64), True), ((64, 64), False)],
    ids=["norm_on_another_axis", "norm_without_affine"],
)
def test_batch_norm_after_linear_keeps_its_meaning(backend, shape, affine):
    """Linear acts on the last axis and batch norm on axis 1; they agree only for 2-D input."""
    model = chain(first=nn.Linear(64, 64), norm=trained(nn.BatchNorm1d(64, affine=affine)))
    q = qcore.quantize(model, backend=backend, calibration=batches(*shape))

    x = torch.randn(shape)
    assert_tracks(q(x), model(x))
    assert_int8(q)


def test_input_memory_layout_changes_no_value(backend):
    model = chain(first=conv(), act=nn.Hardswish(), last=conv())
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 7, 7))

    x = torch.randn(4, 32, 7, 7)
    channel_slice = torch.cat([-x, x], dim=1)[:, 32:]
    channels_last = x.contiguous(memory_format=torch.channels_last)
    column_major = x.mT.contiguous().mT
    for same_values in (x, channel_slice, channels_last, column_major):
        assert_tracks(q(same_values), model(x))
    assert_int8(q)


def test_view_of_a_conv_output_works_as_it_did_in_float(backend):
    class Flattening(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.head = conv(), nn.Linear(32 * 5 * 5, 64)

        def forward(self, x):
            return self.head(self.features(x).view(x.size(0), -1))

    model = Flattening().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(8, 32, 5, 5))

    x = torch.randn(8, 32, 5, 5)
    assert_tracks(q(x), model(x))
    assert_int8(q)


def test_shapes_are_not_frozen_by_calibration(backend):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.project = conv(stride=2), nn.Linear(32, 64)

        def forward(self, x):
            grid = self.patches(x)
            count, channels, height, width = grid.shape
            return self.project(grid.reshape(count, channels, height * width).transpose(1, 2))

    model = Tokens().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(1, 32, 12, 12, count=16))

    for shape in [(1, 32, 12, 12), (3, 32, 9, 20), (17, 32, 1, 5)]:
        x = torch.randn(shape)
        assert_tracks(q(x), model(x))
    assert_int8(q)


def test_branch_that_calibration_never_took_is_still_right(backend):
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(128, 128)
            self.seen, self.unseen = nn.Linear(128, 64), nn.Linear(128, 64)

        def forward(self, x):
            hidden = torch.relu(self.stem(x))
            return self.seen(hidden) if x.sum() > 0 else self.unseen(hidden)

    model = Branching().eval()
    calibration = [x * x.sum().sign() for x in batches(32, 128)]
    q = qcore.quantize(model, backend=backend, calibration=calibration)

    x = torch.randn(32, 128)
    assert_tracks(q(x), model(x))
    assert_tracks(q(-x), model(-x))
    assert_layers(q, "int8", "stem", "seen")
    assert_int8_or_explained(q, "unseen")


@pytest.mark.parametrize(
    "pick",
    [
        lambda y, head: y[0, -1],
        lambda y, head: y[:, 0, 0],
        lambda y, head: head(y[-1])[0],
        lambda y, head: (y[0] + head(y)[0])[-1],
    ],
    ids=["twice", "token_then_column", "around_a_layer", "on_two_paths"],
)
def test_one_pick_of_a_row_after_another(backend, pick):
    class Picking(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return pick(self.body(x), self.head)

    model = Picking().eval()
    q = qcore.quantize(model, backend=backend, example_inputs=torch.randn(4, 5, 64))

    x = torch.randn(6, 7, 64)
    assert_tracks(q(x), model(x))


def test_division_by_a_constant_whose_reciprocal_overflows(backend):
    class Dividing(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 1e-30 / 1e-40

    model, x = Dividing(64, 64).eval(), torch.randn(4, 64)
    assert_tracks(qcore.quantize(model, backend=backend)(x), model(x))


@pytest.mark.parametrize(
    "pad",
    [nn.ConstantPad2d(1, 3.0), nn.ConstantPad2d(1, -9.0), nn.ZeroPad3d((1, 1, 1, 1, 4, -4))],
    ids=["value", "negative_value", "shifted_channels"],
)
def test_range_covers_what_a_pad_brings_into_a_channel(backend, pad):
    class Padded(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(3, 8, 1), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
            self.first.weight[4:] /= 30
            self.first.bias[4:] /= 30

        def forward(self, x):
            y = self.first(x)
            return self.last(torch.cat([pad(y), nn.functional.pad(y, (1, 1, 1, 1))], dim=-3))

    model, x = Padded().eval(), torch.randn(8, 3, 12, 12)
    q = qcore.quantize(model, backend, calibration=[x])
    assert_tracks(q(x), model(x))
    assert_layers(q, "int8", "first", "last")


def test_view_as_another_dtype_after_a_copy(backend):
    class Bits(nn.Linear):
        def forward(self, x):
            halves = super().forward(x).mT.contiguous().view(torch.int16)
            return halves.clone().view(torch.float32)

    model, x = Bits(32, 16).eval(), torch.randn(6, 32)
    q = qcore.quantize(model, backend, example_inputs=x)
    assert_tracks(q(x), model(x))
    assert_int8(q)


@pytest.mark.parametrize("axis", [1, -1], ids=["channels_first", "channels_last"])
def test_response_norm(backend, axis):
    class ResponseNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = conv(), conv()
            self.gain, self.bias = (nn.Buffer(each) for each in torch.randn(2, 32, 1, 1))

        def forward(self, x):
            y = self.first(x).movedim(1, axis)
            norm = y.norm(dim=(2, 3) if axis == 1 else (1, 2), keepdim=True)
            scaled = (y * (norm / norm.mean(axis, keepdim=True))).movedim(axis, 1)
            return self.last(torch.addcmul(self.bias, self.gain, scaled))

    model, data = ResponseNorm().eval(), batches(2, 32, 6, 7)
    q = qcore.quantize(model, backend, calibration=data)
    for x in (data[0], torch.randn(3, 32, 9, 4)):
        assert_tracks(q(x), model(x), per_dim=0)
    assert_int8(q)
