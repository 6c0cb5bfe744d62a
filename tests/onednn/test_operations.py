"""Kernels without weights agree with their reference modules, in uint8 and in float."""

import itertools

import pytest
import torch

from qcore.plugins import Epilogue, NonFiniteError, Operation, Quantize, Stage
from support.kernels import assert_matches, grid, random_bytes, run_native

POOL = {"kernel_size": [3, 2], "stride": [2], "padding": [1, 0], "ceil_mode": True}
SELECTING = [
    ("max_pool2d", POOL | {"dilation": [1]}),
    ("max_pool2d", POOL | {"dilation": [2, 1], "stride": [], "ceil_mode": False}),
    ("upsample_nearest2d", {"output_size": None, "scale_factors": [2.0, 1.7]}),
    ("upsample_nearest2d", {"output_size": [4, 50], "scale_factors": None}),
    *(
        ("pad", {"pad": [2, 1, 0, 3], "mode": mode, "value": None})
        for mode in ("constant", "reflect", "replicate", "circular")
    ),
    ("pad", {"pad": [-1, 2], "mode": "constant", "value": 0.0}),
]
RESCALING = [
    ("avg_pool2d", POOL | {"count_include_pad": True, "divisor_override": None}),
    ("avg_pool2d", POOL | {"count_include_pad": False, "divisor_override": None}),
    ("avg_pool2d", POOL | {"count_include_pad": False, "divisor_override": 5}),
    ("adaptive_avg_pool2d", {"output_size": [1, 1]}),
    ("adaptive_avg_pool2d", {"output_size": [4, 13]}),
    ("upsample_bilinear2d", {"output_size": [20, 7], "align_corners": True, "scale_factors": None}),
    (
        "upsample_bilinear2d",
        {"output_size": None, "align_corners": False, "scale_factors": [2.0, 2.0]},
    ),
    ("slice", {"dim": 2, "start": 1, "end": 8, "step": 2}),
    ("channel_shuffle", {"groups": 3}),
    ("hardswish", {}),
]


def operation(op, options, inputs, output, stages=()):
    return Operation(
        name=op, op=op, inputs=tuple(inputs), options=options, epilogue=Epilogue(stages, (), output)
    )


def tensor(on_grid, *shape):
    return random_bytes(*shape) if on_grid else 3 * torch.randn(shape)


def grids(channels):
    return None, grid(), grid(channels, 1)


def check(module, *inputs):
    for threads in (1, 5):
        assert_matches(run_native(module, *inputs, threads=threads), module(*inputs))


@pytest.mark.parametrize(
    ("op", "options"),
    SELECTING + RESCALING,
    ids=lambda each: each * 1 if isinstance(each, str) else "",
)
def test_single_input(isa, op, options):
    for channels in (3, 18, 69):
        for source in grids(channels):
            for output in (None, source if (op, options) in SELECTING else grid(channels, 1)):
                check(operation(op, options, [source], output), tensor(source, 2, channels, 11, 9))


@pytest.mark.parametrize("op", ["add", "mul"])
@pytest.mark.parametrize("shape", [(2, 21, 5, 7), (2, 21, 1, 1), (1, 21, 5, 7), (2, 21, 1, 7)])
def test_arithmetic_broadcasts_in_either_order(isa, op, shape):
    options = {"alpha": 1} if op == "add" else {}
    for first, second in itertools.product(grids(21), repeat=2):
        a, b = tensor(first, 2, 21, 5, 7), tensor(second, *shape)
        check(operation(op, options, [first, second], grid(21, 1), (Stage("relu"),)), a, b)
        check(operation(op, options, [second, first], None), b, a)


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_concatenation(isa, dim):
    inputs = grids(19)
    for output in grids(57 if dim == 1 else 19):
        check(
            operation("cat", {"dim": dim}, inputs, output),
            *(tensor(each, 2, 19, 3, 4) for each in inputs),
        )


def test_slice_of_channels_takes_their_scales_along(isa):
    options = {"dim": 1, "start": 5, "end": 38, "step": 1}
    check(operation("slice", options, [grid(40, 1)], grid(33, 1)), random_bytes(2, 40, 3, 4))


def test_batch_norm(isa):
    options = {
        name: torch.rand(19) + 0.5 for name in ("weight", "bias", "running_mean", "running_var")
    }
    options |= {"training": False, "momentum": 0.1, "eps": 1e-5, "cudnn_enabled": False}
    for source in grids(19):
        module = operation("batch_norm", options, [source], grid(), (Stage("relu"),))
        check(module, tensor(source, 2, 19, 3, 4))


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 33])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_quantize(isa, channels, layout):
    module, x = (
        Quantize(grid(channels, 1)),
        tensor(None, 2, channels, 7, 5).to(memory_format=layout),
    )
    check(module, x)
    x[-1, -1, -1, -1] = torch.nan
    with pytest.raises(NonFiniteError):
        run_native(module, x)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 6), 2), ((1, 35, 400), 5), ((3, 70, 9, 11), 70), ((2, 3, 4, 5, 6), 1)],
)
def test_group_norm_far_from_zero(isa, shape, groups):
    x, (weight, bias) = torch.randn(shape) + 300, torch.randn(2, shape[1])
    expected = torch.group_norm(x.double(), groups, weight.double(), bias.double()).float()
    for threads in (1, 5):
        step = torch.ops.aten.group_norm.default
        actual = run_native(step, x, groups, weight, bias, 1e-5, threads=threads)
        torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("shifts", "dims"), [([0], [0]), ([-7, 2], [1, -1]), ([1, 3, 9], [2, 0, 2])]
)
def test_roll(shifts, dims):
    x = torch.randn(4, 5, 6).mT
    assert torch.equal(
        run_native(torch.ops.aten.roll.default, x, options=(shifts, dims)), x.roll(shifts, dims)
    )
