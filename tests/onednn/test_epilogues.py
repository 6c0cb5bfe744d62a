"""Layers with scales, activations and operands agree with their reference modules."""

import pytest
import torch

from qcore.plugins import Epilogue, Geometry, NonFiniteError, Stage
from qcore_onednn import library
from support.kernels import assert_matches, grid, layer, random_bytes, run_native

ACTIVATIONS = [
    *map(Stage, ["relu", "relu6", "tanh", "sigmoid", "hardsigmoid", "hardswish", "silu"]),
    Stage("hardtanh", {"min_val": -0.5, "max_val": 1.5}),
    Stage("leaky_relu", {"negative_slope": 0.2}),
    Stage("gelu", {"approximate": "none"}),
    Stage("gelu", {"approximate": "tanh"}),
]
ADD, MUL, RELU = Stage("add", {"alpha": 1}), Stage("mul"), Stage("relu")
SAME = (1, 1), (1, 1), (1, 1)
CHANNELS = 70
KINDS = {
    "linear": ((CHANNELS, 37), Geometry(), (3, 9, 37)),
    "pointwise": ((CHANNELS, 24, 1, 1), Geometry((1, 1), (0, 0), (1, 1)), (2, 24, 5, 7)),
    "strided_pointwise": ((CHANNELS, 24, 1, 1), Geometry((2, 2), (0, 0), (1, 1)), (2, 24, 5, 7)),
    "dense": ((CHANNELS, 6, 3, 3), Geometry(*SAME), (2, 6, 9, 7)),
    "winograd": ((CHANNELS, 33, 3, 3), Geometry(*SAME), (2, 33, 9, 19)),
    "deep": ((CHANNELS, 300, 1, 1), Geometry((1, 1), (0, 0), (1, 1)), (2, 300, 5, 7)),
    "depthwise5x5": ((CHANNELS, 1, 5, 5), Geometry(*SAME, groups=CHANNELS), (2, CHANNELS, 9, 11)),
    "grouped": ((CHANNELS, 3, 3, 3), Geometry(*SAME, groups=7), (2, 21, 5, 7)),
    "depthwise": ((CHANNELS, 1, 3, 3), Geometry(*SAME, groups=CHANNELS), (2, CHANNELS, 9, 7)),
    "as_many_groups_as_taps": (
        (CHANNELS, 3, 2, 1),
        Geometry((1, 1), (0, 0), (1, 1), groups=2),
        (2, 6, 5, 7),
    ),
    "conv1d": ((CHANNELS, 5, 4), Geometry((2,), (3,), (2,)), (2, 5, 50)),
    "depthwise1d": (
        (CHANNELS, 1, 9),
        Geometry((1,), (4,), (1,), groups=CHANNELS),
        (2, CHANNELS, 50),
    ),
    "transposed": (
        (CHANNELS, 6, 3, 4),
        Geometry((2, 3), (1, 0), (1, 2), (1, 2), 1, True),
        (2, 6, 5, 4),
    ),
    "transposed2x2": (
        (CHANNELS, 6, 2, 2),
        Geometry((2, 2), (0, 0), (1, 1), (0, 0), 1, True),
        (2, 6, 5, 4),
    ),
    "transposed1d": ((CHANNELS, 6, 5), Geometry((3,), (2,), (1,), (1,), 1, True), (2, 6, 11)),
}


@pytest.fixture(params=KINDS)
def kind(request, always_winograd):
    return request.param


def scaled_layer(kind, stages=(), operands=(), output=None, calibrated=True):
    """The layer and an input for which its results are a few units in size."""
    weight_shape, geometry, shape = KINDS[kind]
    size = torch.Size(weight_shape[1:]).numel() ** 0.5
    module = layer(
        weight_shape,
        geometry,
        grid() if calibrated else None,
        Epilogue(tuple(stages), tuple(operands), output),
        scale=(torch.rand(CHANNELS) - 0.5) / size / (1000 if calibrated else 10),
        bias=torch.randn(CHANNELS),
    )
    # Whole numbers up to 255 land on their run-time grid, however its scale is rounded.
    return module, random_bytes(*shape) if calibrated else whole_steps(module, shape)


def whole_steps(module, shape):
    x = (random_bytes(*shape) - 100.0).movedim(module.axis, -1)
    if module.granularity == "row":
        x[..., 0], x[..., 1] = -100, 155
    else:
        x.flatten(1, -2)[:, :2] = torch.tensor([[-100.0], [155.0]])
    x = x / 64 * 2.0 ** torch.arange(shape[0]).view(-1, *[1] * (len(shape) - 1))
    return x.movedim(-1, module.axis)


def channel_grid(kind):
    return grid(CHANNELS, 2 if kind == "linear" else 1)


@pytest.mark.parametrize("kind", ["linear", "depthwise"])
@pytest.mark.parametrize("stage", ACTIVATIONS, ids=lambda stage: stage.op)
def test_activation(isa, kind, stage):
    for output in (None, grid(), channel_grid(kind)):
        module, x = scaled_layer(kind, [stage], output=output)
        assert_matches(run_native(module, x, threads=2), module(x))


@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "run_time_scales"])
def test_operand(isa, kind, calibrated):
    plain, x = scaled_layer(kind)
    shape = plain(x).shape
    for stages in ([ADD], [ADD, RELU], [RELU, ADD], [Stage("silu"), MUL]):
        for operand_grid, output in [
            (None, None),
            (channel_grid(kind), channel_grid(kind)),
            (None, grid()),
        ]:
            module, x = scaled_layer(kind, stages, [operand_grid], output, calibrated)
            operand = random_bytes(*shape) if operand_grid else torch.randn(shape)
            assert_matches(run_native(module, x, operand, threads=3), module(x, operand))


def test_operand_that_broadcasts(isa):
    module, x = scaled_layer("dense", [ADD, RELU], [None], grid())
    for shape in [(2, CHANNELS, 1, 1), (CHANNELS, 1, 1), (1, 1, 9, 7), (1,)]:
        operand = torch.randn(shape)
        assert_matches(run_native(module, x, operand, threads=2), module(x, operand))


def test_results_far_beyond_the_grid_stop_at_its_ends(isa):
    module, x = scaled_layer("linear", output=grid(scale=1e-20))
    assert torch.equal(run_native(module, x), module(x))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_input_is_never_rounded(isa, kind, value):
    module, x = scaled_layer(kind, [RELU], calibrated=False)
    x[(-1,) * x.dim()] = value
    with pytest.raises(NonFiniteError):
        run_native(module, x, threads=2)


@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "run_time_scales"])
def test_onednn_gives_the_same(kind, calibrated):
    module, x = scaled_layer(kind, [RELU], output=channel_grid(kind), calibrated=calibrated)
    if not library.covers(module):
        pytest.skip("oneDNN does not run this layer here")
    assert_matches(library.OneDnnLayer(module)(x), module(x))


def test_transposed_layer_whose_padding_crops_whole_input_pixels(isa):
    geometry = Geometry((2, 2), (4, 4), (1, 1), (0, 0), 1, True)
    module, x = layer((64, 512, 2, 2), geometry, grid()), random_bytes(8, 512, 9, 33)
    assert_matches(run_native(module, x, threads=3), module(x))


def test_shallow_layer_whose_every_unit_is_several_steps(isa):
    weight, output = (
        torch.randint(-1, 2, (CHANNELS, 2), dtype=torch.int8),
        grid(scale=1, zero_point=128),
    )
    scale, bias = 8 * output.scale.expand(CHANNELS), torch.randn(CHANNELS)
    module = layer(
        weight.shape,
        None,
        grid(zero_point=8),
        Epilogue(output=output),
        weight=weight,
        scale=scale,
        bias=bias,
    )
    x = random_bytes(50, 2) % 16
    assert_matches(run_native(module, x), module(x))
