"""Fusion and operator coverage."""

import operator

import pytest
import torch
from torch import nn

import qcore
from support.checks import (
    assert_int8,
    assert_int8_or_explained,
    assert_layers,
    assert_tracks,
    int8_patterns,
    records,
)
from support.models import Residual, batches, chain, conv, trained


@pytest.mark.parametrize("with_norm", [False, True], ids=["plain", "batch_norm"])
def test_linear_leaky_relu_is_fused_only_for_onednn(backend, with_norm):
    norm = {"norm": trained(nn.BatchNorm1d(128))} if with_norm else {}
    model = chain(first=nn.Linear(128, 128), **norm, act=nn.LeakyReLU(0.3), last=nn.Linear(128, 64))
    q = qcore.quantize(model, backend=backend, calibration=batches(32, 128))

    x = torch.randn(32, 128)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    expected = "linear+leaky_relu" if backend == "onednn" else "linear"
    assert [layer.pattern for layer in records(q, "first")] == [expected]


def test_linear_tanh_is_fused_only_for_onednn(backend):
    model = chain(first=nn.Linear(128, 128), act=nn.Tanh(), last=nn.Linear(128, 64))
    model.first.weight *= 2  # Reach the part of tanh that is far from a straight line.
    q = qcore.quantize(model, backend=backend, calibration=batches(32, 128))

    x = torch.randn(32, 128)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    expected = "linear+tanh" if backend == "onednn" else "linear"
    assert [layer.pattern for layer in records(q, "first")] == [expected]


@pytest.mark.parametrize("relu", [False, True], ids=["add", "add_relu"])
@pytest.mark.parametrize("add", [operator.add, operator.iadd], ids=["plus", "plus_equals"])
def test_conv_add_is_fused_only_for_onednn(backend, add, relu):
    model = Residual(add, relu).eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    tail = "add+relu" if relu else "add"
    body = [layer.pattern for layer in records(q, "body")]
    if backend == "onednn":
        assert body == [f"conv2d+{tail}"]
    else:
        assert body == ["conv2d"]
        assert tail in int8_patterns(q)


@pytest.mark.parametrize(
    ("combine", "pattern"),
    [
        pytest.param(operator.add, "add", id="plus"),
        pytest.param(operator.iadd, "add", id="plus_equals"),
        pytest.param(operator.mul, "mul", id="times"),
        pytest.param(operator.imul, "mul", id="times_equals"),
        pytest.param(lambda a, b: torch.relu(a * b), "mul+relu", id="times_relu"),
    ],
)
def test_arithmetic_between_convs_runs_in_int8(backend, combine, pattern):
    class TwoBranches(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right, self.head = conv(), conv(), conv()
            self.pool = nn.MaxPool2d(2)  # Keeps the arithmetic from fusing into a conv.
            self.left.bias.fill_(-0.5)
            self.right.bias.fill_(2.0)

        def forward(self, x):
            return self.head(combine(self.pool(self.left(x)), self.pool(self.right(x))))

    model = TwoBranches().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 12, 12))

    x = torch.randn(4, 32, 12, 12)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    assert pattern in int8_patterns(q)


@pytest.mark.parametrize(
    "between",
    [nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1), nn.AdaptiveAvgPool2d(6)],
    ids=["relu", "max_pool", "adaptive_avg_pool"],
)
def test_nothing_between_two_convs_returns_to_float(backend, between):
    model = chain(first=conv(), between=between, last=conv())
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 9, 9))

    x = torch.randn(4, 32, 9, 9)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    assert {layer.dtype for layer in qcore.report(q).layers} == {"int8"}


@pytest.mark.parametrize(("rank", "groups"), [(2, 1), (2, 2), (1, 1)], ids=["2d", "grouped", "1d"])
def test_transposed_conv_keeps_its_output_padding(backend, rank, groups):
    forward = {1: nn.Conv1d, 2: nn.Conv2d}[rank]
    transposed = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d}[rank]
    model = chain(
        first=forward(32, 32, 3, padding=1),
        up=transposed(32, 48, 3, stride=2, padding=1, output_padding=1, groups=groups),
    )
    shape = (4, 32, *[9] * rank)
    q = qcore.quantize(model, backend=backend, calibration=batches(*shape))

    x = torch.randn(shape)
    assert_tracks(q(x), model(x), per_dim=1)
    assert_layers(q, "int8", "first")
    assert_int8_or_explained(q, "up")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_with_an_even_kernel_is_right_at_every_position(backend):
    model = chain(only=nn.Conv1d(32, 32, 4, padding="same"))
    q = qcore.quantize(model, backend=backend, calibration=[x + 1 for x in batches(8, 32, 12)])

    x = torch.randn(8, 32, 12) + 1
    assert_tracks(q(x), model(x), per_dim=-1)
    assert_int8(q)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_modes_are_right_at_the_border(backend, mode):
    model = chain(first=conv(padding_mode=mode), last=conv(padding_mode=mode))
    q = qcore.quantize(model, backend=backend, calibration=[x + 1 for x in batches(4, 32, 8, 8)])

    x = torch.randn(4, 32, 8, 8) + 1
    assert_tracks(q(x), model(x), per_dim=-1)
    assert_int8(q)
