"""Every path gives exactly the oracle's integers, at sizes around the edges of its tiles."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qcore.plugins import Epilogue, Geometry
from qcore_onednn.native.compiled import timed_steps
from qcore_onednn.native.kernels import winograd
from support.kernels import (
    assert_matches,
    grid,
    integer_convolution,
    layer,
    random_bytes,
    run_native,
)

sweep = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
THREADS = st.sampled_from([1, 2, 3, 16])
EDGES = [1, 3, 4, 5, 8, 15, 16, 17, 33, 48, 63, 64, 65, 130]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def images(draw, channels):
    """An input, a filter size and the geometry without groups, such that the filter fits."""
    kernel, stride = draw(pairs(1, 5) | st.sampled_from([(3, 3), (7, 7)])), draw(pairs(1, 3))
    padding, dilation = draw(pairs(0, 3)), draw(st.just((1, 1)) | pairs(1, 3))
    sizes = [
        max((size - 1) * step + 1 - 2 * pad, 1) + extra
        for size, step, pad, extra in zip(
            kernel, dilation, padding, draw(pairs(0, 13)), strict=True
        )
    ]
    return (
        random_bytes(draw(st.integers(1, 3)), channels, *sizes),
        kernel,
        (stride, padding, dilation),
    )


def check_convolution(x, weight_shape, geometry, input_grid, threads):
    module = layer(weight_shape, geometry, input_grid)
    expected = integer_convolution(x, input_grid.zero_point, module.weight, geometry)
    assert torch.equal(run_native(module, x, threads=threads), expected.float())


@pytest.mark.parametrize("columns", EDGES)
def test_linear(isa, columns):
    for rows, depth in zip([*range(1, 20), 47, 49, 1100], 2 * EDGES, strict=False):
        module, x = layer((columns, depth), input=grid()), random_bytes(rows, depth)
        expected = (x.long() - module.input.zero_point.long()) @ module.weight.long().T
        assert torch.equal(run_native(module, x, threads=1 + rows % 3), expected.float())


@sweep
@given(st.data(), st.sampled_from(EDGES[:9]), st.sampled_from(EDGES), THREADS)
def test_dense_convolution(isa, data, inputs, outputs, threads):
    x, kernel, options = data.draw(images(inputs))
    check_convolution(x, (outputs, inputs, *kernel), Geometry(*options), grid(), threads)


@sweep
@given(st.data(), st.integers(2, 9), st.integers(2, 9), st.sampled_from(EDGES[:9]), THREADS)
def test_grouped_convolution(isa, data, groups, inputs, outputs, threads):
    x, kernel, options = data.draw(images(groups * inputs))
    geometry = Geometry(*options, groups=groups)
    check_convolution(x, (groups * outputs, inputs, *kernel), geometry, grid(), threads)


@sweep
@given(st.data(), st.sampled_from(EDGES[1:]), st.sampled_from([1, 1, 2, 3]), THREADS)
def test_depthwise_convolution(isa, data, channels, multiplier, threads):
    x, kernel, options = data.draw(images(channels))
    geometry = Geometry(*options, groups=channels)
    check_convolution(x, (channels * multiplier, 1, *kernel), geometry, grid(channels, 1), threads)


@pytest.mark.parametrize("groups", [1, 40])
def test_image_that_takes_several_blocks(isa, groups):
    geometry = Geometry((1, 1), (1, 1), (1, 1), groups=groups)
    check_convolution(random_bytes(2, 40, 61, 37), (40, 40 // groups, 3, 3), geometry, grid(), 3)


@pytest.mark.parametrize("weight", [-127, 127])
def test_largest_products_do_not_saturate(isa, weight):
    full = torch.full((20, 256), weight, dtype=torch.int8)
    module = layer(full.shape, input=grid(zero_point=0), weight=full)
    sums = run_native(module, torch.full((7, 256), 255, dtype=torch.uint8))
    assert sums.unique().tolist() == [256 * 255 * weight]


@sweep
@given(st.data(), st.sampled_from([29, 32, 33, 63, 64, 65]), st.sampled_from(EDGES), THREADS)
def test_winograd_convolution(isa, always_winograd, data, inputs, outputs, threads):
    padding, sizes = data.draw(pairs(0, 3)), data.draw(pairs(3, 23))
    x, geometry = (
        random_bytes(data.draw(st.integers(1, 3)), inputs, *sizes),
        Geometry((1, 1), padding, (1, 1)),
    )
    check_convolution(x, (outputs, inputs, 3, 3), geometry, grid(), threads)
    with timed_steps() as steps:
        run_native(layer((outputs, inputs, 3, 3), geometry, grid()), x)
    assert steps[-1][0].kind == "Winograd"


@pytest.mark.parametrize("inputs", [115, 116])
@pytest.mark.parametrize("weight", [-127, 127])
def test_winograd_is_exact_up_to_its_largest_sums(isa, always_winograd, inputs, weight):
    full, geometry = (
        torch.full((3, inputs, 3, 3), weight, dtype=torch.int8),
        Geometry((1, 1), (1, 1), (1, 1)),
    )
    module = layer(full.shape, geometry, grid(zero_point=0), weight=full)
    x = torch.full((1, inputs, 12, 12), 255, dtype=torch.uint8)
    x[..., 6:] *= torch.rand(12, 6) < 0.5
    expected = integer_convolution(x, module.input.zero_point, full, geometry)
    assert winograd.covers(module) == (inputs == 115)
    assert torch.equal(run_native(module, x), expected.float())


@pytest.mark.parametrize("weight", [-127, 127])
@pytest.mark.parametrize("depth", [256, 257])
def test_sums_at_the_limit_of_a_shallow_layer(isa, weight, depth):
    full, output = torch.full((20, depth), weight, dtype=torch.int8), grid(scale=1, zero_point=128)
    scale = torch.rand(20) / 150_000
    module = layer(full.shape, None, grid(), Epilogue(output=output), weight=full, scale=scale)
    x = torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, depth)
    assert_matches(run_native(module, x), module(x))
