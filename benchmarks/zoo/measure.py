"""Quantize one model in both modes, and compare it with float."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

import qcore
from benchmarks.timing import timed
from benchmarks.zoo.results import MODES, Measurement
from benchmarks.zoo.specimen import Inputs, Specimen, call
from benchmarks.zoo.weights import make_lifelike
from qcore._runtime.model import tiers_of

_SETTLING_BATCH = 16
_CALIBRATION_BATCH, _CALIBRATION_BATCHES = 4, 2
_TEST_BATCHES = (1, 3)
_TIMING_ROUNDS = 5
_DB_LIMIT = 99.0


@torch.no_grad()
def measure(specimen: Specimen) -> dict[str, Measurement]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    size = specimen.sizes[0]
    model = make_lifelike(specimen.build(), specimen.draw(_SETTLING_BATCH, size))
    batches = [specimen.draw(_CALIBRATION_BATCH, size) for _ in range(_CALIBRATION_BATCHES)]
    tests = list(map(specimen.draw, _TEST_BATCHES, specimen.sizes))
    options = {"calibration": batches}, {"example_inputs": batches[0]}
    return {
        mode: _compare(model, qcore.quantize(model, "onednn", **given), tests, specimen.probe)
        for mode, given in zip(MODES, options, strict=True)
    }


def _compare(model: nn.Module, q: nn.Module, tests: list[Inputs], probe: str) -> Measurement:
    """The ratio is that of the worst output, and the speed that of the worst shape."""
    expected, actual = _outputs(model, tests, probe), _outputs(q, tests, probe)
    torch.testing.assert_close(_layouts(actual), _layouts(expected))
    snr_db = min(map(_snr_db, zip(*expected, strict=True), zip(*actual, strict=True)))
    speedup = min(_speedup(model, q, inputs) for inputs in tests)
    return Measurement(tuple(tiers_of(q).parts), qcore.report(q).int8_share, snr_db, speedup)


def _outputs(model: nn.Module, tests: list[Inputs], probe: str) -> list[list[Tensor]]:
    """For each test, the tensors that the submodule `probe` returns."""
    seen = []
    with model.get_submodule(probe).register_forward_hook(lambda *passed: seen.append(passed[-1])):
        for inputs in tests:
            call(model, inputs)
    return [list(filter(torch.is_tensor, pytree.tree_leaves(each))) for each in seen]


def _layouts(outputs: list[list[Tensor]]) -> list[list[Tensor]]:
    """Shapes and dtypes without the values."""
    return [[tensor.to("meta") for tensor in each] for each in outputs]


def _snr_db(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
    """The signal is taken about its mean, or a large bias would pass for accuracy."""
    signal, noisy = (torch.cat(list(map(torch.flatten, each))) for each in (expected, actual))
    ratio = 10 * torch.log10(signal.var() / (noisy - signal).square().mean())
    return ratio.nan_to_num(-_DB_LIMIT, _DB_LIMIT, -_DB_LIMIT).item()


def _speedup(model: nn.Module, q: nn.Module, inputs: Inputs) -> float:
    """The two take turns, and the minima count, so that a busy machine misleads little."""
    rounds = [
        [timed(partial(call, each, inputs)) for each in (model, q)] for _ in range(_TIMING_ROUNDS)
    ]
    float_seconds, int8_seconds = map(min, zip(*rounds, strict=True))
    return float_seconds / int8_seconds
