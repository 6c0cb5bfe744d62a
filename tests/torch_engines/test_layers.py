"""Single layers against their reference modules, on inputs and weights of the full range."""

import dataclasses

import pytest
import torch

from qcore.plugins import Epilogue, Geometry, Grid, NonFiniteError, Stage, UnsupportedError
from support.kernels import grid, layer, random_bytes


def geometry(rank=2, stride=1, padding=0, dilation=1, output_padding=None, groups=1):
    options = stride, padding, dilation, output_padding or 0
    per_axis = (each if isinstance(each, tuple) else (each,) * rank for each in options)
    return Geometry(*per_axis, groups, transposed=output_padding is not None)


# Weight shape, geometry and input shape.
DENSE = {
    "linear": ((17, 33), Geometry(), (2, 5, 33)),
    "linear_of_a_vector": ((64, 8), Geometry(), (8,)),
    "conv1d": ((9, 6, 4), geometry(1, stride=2, padding=3), (2, 6, 11)),
    "stem": ((16, 3, 7, 7), geometry(stride=2, padding=3), (2, 3, 13, 12)),
    "pointwise": ((17, 9, 1, 1), geometry(), (2, 9, 5, 4)),
    "padded_pointwise": ((8, 8, 1, 1), geometry(stride=2, padding=1), (2, 8, 5, 4)),
    "uneven": ((5, 4, 2, 3), geometry(2, (1, 2), (2, 1), (3, 2)), (2, 4, 7, 9)),
    "grouped": ((32, 4, 3, 3), geometry(padding=1, groups=8), (2, 32, 6, 5)),
    "odd_groups": ((15, 2, 3, 3), geometry(stride=2, groups=3), (2, 6, 7, 8)),
    "conv3d": ((6, 5, 3, 2, 3), geometry(3, (1, 2, 1), 1), (2, 5, 4, 5, 3)),
    "transposed_1d": ((6, 5, 4), geometry(1, 3, 1, output_padding=2), (2, 5, 7)),
    "transposed_2x2": ((32, 32, 2, 2), geometry(stride=2, output_padding=0), (2, 32, 5, 4)),
    "transposed_with_gaps": ((6, 5, 1, 2), geometry(stride=3, output_padding=2), (2, 5, 3, 4)),
    "transposed_uneven": ((6, 4, 3, 2), geometry(2, (2, 1), (3, 0), 2, 1, 2), (2, 8, 5, 4)),
    "transposed_3d": ((4, 5, 3, 3, 3), geometry(3, 2, 1, output_padding=1), (2, 5, 2, 3, 2)),
}
dense = pytest.mark.parametrize(("shape", "geometry", "size"), DENSE.values(), ids=DENSE)


@pytest.fixture
def random_layer(engine):
    def build(shape, geometry, input):
        limit = engine.config.weight_max
        weight = torch.randint(-limit, limit + 1, shape, dtype=torch.int8)
        scale, bias = torch.randn(shape[0]) / 1e4, torch.randn(shape[0])
        return layer(shape, geometry, input, weight=weight, scale=scale, bias=bias)

    return build


def rounded(reference, x, per_channel=True, stages=()):
    """The layer, writing uint8 on a grid that covers its sums on both sides of zero."""
    axis = reference.axis % x.dim()
    y = reference(x).movedim(axis, 0).reshape(len(reference.weight) if per_channel else 1, -1)
    low, high = y.amin(1).clamp(max=-1), y.amax(1).clamp(min=1)
    scale = (high - low) / 255
    output = Grid(scale, (-low / scale).round(), axis if per_channel else None, 255)
    return dataclasses.replace(reference, epilogue=Epilogue(tuple(map(Stage, stages)), (), output))


@dense
@pytest.mark.parametrize("per_channel", [False, True], ids=["one_scale", "per_channel"])
def test_calibrated_layer(check, random_layer, shape, geometry, size, per_channel):
    x = random_bytes(*size)
    check(rounded(random_layer(shape, geometry, grid()), x, per_channel), x)


@dense
def test_layer_without_data(check, random_layer, shape, geometry, size):
    reference = random_layer(shape, geometry, None)
    reference.epilogue = Epilogue((Stage("relu"),))
    x = torch.randn(size).movedim(0, -1).mul(torch.logspace(0, 2, size[0])).movedim(-1, 0)
    # Without overlap a transposed layer has a scale per pixel, and its reference one per sample.
    check(reference, 100 * x, steps=2000 if geometry.transposed else 1)


@pytest.mark.parametrize("name", ["linear", "pointwise", "transposed_2x2"])
def test_matrix_product_returns_float_without_rounding(check, random_layer, name):
    shape, geometry, size = DENSE[name]
    check(random_layer(shape, geometry, grid()), random_bytes(*size))


@pytest.mark.parametrize("name", ["stem", "transposed_1d"])
def test_other_convolutions_return_float_by_way_of_their_range(check, random_layer, name):
    shape, geometry, size = DENSE[name]
    reference, x = random_layer(shape, geometry, grid()), random_bytes(*size)
    reference.output_range = rounded(reference, x, per_channel=False).epilogue.output
    check(reference, x, steps=1e5 / 200)


@pytest.mark.parametrize("per_channel", [False, True], ids=["one_scale", "per_channel"])
@pytest.mark.parametrize("clamp", ["relu", "relu6"])
@pytest.mark.parametrize("name", ["linear", "grouped", "transposed_1d"])
def test_clamp_holds_on_a_grid_that_reaches_past_it(check, random_layer, name, clamp, per_channel):
    shape, geometry, size = DENSE[name]
    reference, x = random_layer(shape, geometry, grid()), random_bytes(*size)
    reference.bias += 4
    check(rounded(reference, x, per_channel, [clamp]), x)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@pytest.mark.parametrize("size", [(1, 1), (8, 7)], ids=["pixel", "image"])
def test_depthwise_pads_each_channel_with_its_zero_point(check, random_layer, kernel, stride, size):
    options = geometry(stride=stride, padding=kernel // 2, groups=24)
    reference = random_layer((24, 1, kernel, kernel), options, grid(24, axis=1))
    reference.weight //= 2
    x = random_bytes(3, 24, *size)
    check(rounded(reference, x), x)


@pytest.mark.parametrize("size", [3, 5])
def test_no_two_depthwise_taps_saturate(check, size):
    """FBGEMM adds some in 16 bits on every CPU. This fails if a release changes which."""
    pairs = torch.combinations(torch.arange(size * size)).repeat(2, 1)
    weight = torch.zeros(len(pairs), size * size, dtype=torch.int8).scatter_(1, pairs, 127)
    weight[len(pairs) // 2 :] *= -1
    shape, options = (len(pairs), 1, size, size), geometry(padding=size // 2, groups=len(pairs))
    reference = layer(shape, options, grid(zero_point=0), weight=weight.view(shape))
    x = random_bytes(1, len(pairs), 6, 6) | 0xC0
    check(rounded(reference, x), x)


@pytest.mark.parametrize(
    ("shape", "options", "input", "reason"),
    [
        ((8, 1, 3, 3), geometry(padding=1, groups=8), None, "without calibration"),
        ((8, 1, 9, 9), geometry(padding=4, groups=8), grid(), "float is faster"),
        ((8, 1, 3), geometry(1, padding=1, groups=8), grid(), "float is faster"),
    ],
    ids=["no_data", "large", "conv1d"],
)
def test_depthwise_without_a_kernel_is_declined(engine, shape, options, input, reason):
    reference = layer(shape, options, input, Epilogue(output=input))
    with pytest.raises(UnsupportedError, match=reason):
        engine.mappings[reference.op](reference)


@pytest.mark.parametrize("name", ["linear", "stem"])
def test_scales_and_biases_of_any_size(check, random_layer, name):
    shape, geometry, size = DENSE[name]
    reference, x = random_layer(shape, geometry, grid()), random_bytes(*size)
    reference = rounded(reference, x)
    reference.scale[:6] = torch.tensor([0, 1e-38, -1e-12, 3e-9, 1e-6, -1e-6])
    reference.bias[4:6] = torch.tensor([1e20, -1e20])
    check(reference, x)


def test_channel_that_calibration_saw_dead_stays_at_zero(engine, random_layer):
    shape, geometry, size = DENSE["stem"]
    output = grid(16, axis=1, zero_point=0)
    output.scale[::2] = 1e-30
    reference, x = random_layer(shape, geometry, grid()), random_bytes(*size)
    reference.bias[::2] = -1e3
    reference.epilogue = Epilogue((Stage("relu"),), (), output)
    assert not engine.mappings["conv2d"](reference)(x)[:, ::2].any()


@pytest.mark.parametrize("name", ["stem", "grouped", "conv3d"])
def test_one_module_serves_changing_shapes_and_views(engine, random_layer, name):
    """QNNPACK keeps pointers into the previous input."""
    shape, geometry, size = DENSE[name]
    x = random_bytes(*size).movedim(1, -1).contiguous().movedim(-1, 1)
    reference = rounded(random_layer(shape, geometry, grid()), x)
    module = engine.mappings[reference.op](reference)
    for view in (x[:1], x, x[1:], x[..., 1:], x.mT, x[:1].expand_as(x), x):
        assert (module(view).int() - reference(view)).abs().max() <= 1


@pytest.mark.parametrize("name", ["linear", "stem", "transposed_1d"])
def test_without_data_a_sample_ignores_the_others(engine, random_layer, name):
    shape, geometry, size = DENSE[name]
    reference, x = random_layer(shape, geometry, None), torch.randn(size)
    module = engine.mappings[reference.op](reference)
    x[1] *= 1000
    torch.testing.assert_close(module(x)[:1], module(x[:1]), rtol=0, atol=1e-6)

    x.view(-1)[-1] = torch.nan
    with pytest.raises(NonFiniteError):
        module(x)
