"""Single operations against their reference modules."""

import pytest
import torch

from qcore.plugins import Epilogue, Grid, NonFiniteError, Operation, Quantize, Stage
from support.kernels import grid, random_bytes

SHAPE = (2, 19, 8, 7)
GRIDS = {
    "one_scale": lambda scale=0.05: grid(scale=scale),
    "per_channel": lambda scale=0.05: grid(19, axis=1, scale=scale),
    "one_zero_point": lambda scale=0.05: grid(19, axis=1, scale=scale, zero_point=0),
}
grids = pytest.mark.parametrize("new_grid", GRIDS.values(), ids=GRIDS)


def operation(op, inputs, output, stages=(), **options):
    epilogue = Epilogue(tuple(map(Stage, stages)), (), output)
    return Operation(name=op, op=op, epilogue=epilogue, inputs=tuple(inputs), options=options)


def image(*shape):
    """Channels-last, as the engines leave it."""
    return random_bytes(*shape or SHAPE).contiguous(memory_format=torch.channels_last)


def window(kernel, stride=(), padding=(0,), **options):
    return {"kernel_size": kernel, "stride": stride, "padding": padding, **options}


@grids
@pytest.mark.parametrize("other", [SHAPE, (2, 19, 1, 1)], ids=["same_shape", "broadcast"])
@pytest.mark.parametrize("pattern", ["add", "add+relu", "mul", "mul+relu"])
def test_arithmetic(check, new_grid, pattern, other):
    op, *stages = pattern.split("+")
    options = {"alpha": 1} if op == "add" else {}
    for output in (new_grid(0.2), None):
        reference = operation(op, [new_grid(), new_grid()], output, stages, **options)
        check(reference, image(), image(*other))
        check(reference, image(*other), random_bytes(*SHAPE))


@grids
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("relu6", {}),
        ("hardtanh", {"min_val": -1, "max_val": 2}),
        ("hardswish", {}),
        ("silu", {}),
        ("adaptive_avg_pool2d", {"output_size": [3, 2]}),
        (
            "avg_pool2d",
            window([3], [2], [1], ceil_mode=True, count_include_pad=False, divisor_override=None),
        ),
    ],
)
def test_operations_that_qnnpack_gets_wrong_or_lacks(check, new_grid, op, options):
    check(operation(op, [new_grid()], new_grid(), **options), image())


@grids
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        window([3, 3], [2, 2], [1, 1], dilation=[1, 1]),
        window([2], dilation=[1]),
        window([1], [3], dilation=[1]),
        window([2, 3], [3, 2], [1, 1], dilation=[2, 2]),
    ],
    ids=["overlapping", "default_stride", "one_pixel", "dilated"],
)
def test_max_pool(check, new_grid, options, ceil_mode):
    shared = new_grid()
    reference = operation("max_pool2d", [shared], shared, **options, ceil_mode=ceil_mode)
    for x in (image(), random_bytes(*SHAPE), image(1, 19, 9, 12)):
        check(reference, x, steps=0)


def test_max_pool_with_a_window_known_only_at_run_time(check):
    shared, options = grid(), {"stride": [], "padding": [0], "dilation": [1], "ceil_mode": False}
    check(operation("max_pool2d", [shared], shared, **options), image(), kernel_size=[8, 7])


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_concatenation_of_unlike_grids(check, dim):
    reference = operation("cat", [grid(), grid(19, axis=1), None], grid(scale=0.1), dim=dim)
    check(reference, image(), image(), torch.randn(SHAPE))


@grids
@pytest.mark.parametrize("scale", [1e-30, 0.02, 1e20])
def test_quantize_saturates_far_outside_its_grid(check, new_grid, scale):
    x = torch.randn(SHAPE) * 50 * scale
    x[0, :, 0, :2] = torch.tensor([1e30, -1e30])
    check(Quantize(new_grid(scale)), x)


@grids
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_float_input_that_is_not_finite_is_never_rounded(engine, new_grid, poison):
    x = torch.randn(SHAPE)
    x[1, 2, 3, 4] = poison
    add = operation("add", [new_grid(), None], new_grid(), alpha=1)
    with pytest.raises(NonFiniteError):
        engine.mappings["quantize"](Quantize(new_grid()))(x)
    with pytest.raises(NonFiniteError):
        engine.mappings["add"](add)(image(), x)


def test_add_of_a_tensor_that_calibration_saw_as_zero(check):
    dead = Grid(torch.tensor([1e-30]), torch.zeros(1), None, 255)
    check(operation("add", [dead, grid()], grid(), alpha=1), image(), image())
