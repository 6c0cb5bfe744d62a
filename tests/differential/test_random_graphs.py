"""Float, the reference backend and a backend must agree on random graphs.

QCORE_DIFFERENTIAL_GRAPHS sets the number of graphs, and a test's id holds its seed.
"""

import os

import pytest
import torch

import qcore
from differential.graphs import generate

GRAPHS = int(os.environ.get("QCORE_DIFFERENTIAL_GRAPHS", "6"))
# Rounding costs a few percent, and a wrong rewrite about the whole signal.
REFERENCE_ERROR = 0.3
# Backends fuse differently, so one may round a tensor that the reference leaves in float.
TIMES_REFERENCE, ONE_ROUNDING = 3.0, 0.03


def answers(model, inputs):
    """For each call, its outputs and then its input, which the model may have written to."""
    results = []
    for x in inputs:
        x = x.clone()
        y = model(x)
        results.append([*(y if isinstance(y, tuple) else [y]), x])
    return results


def errors(actual, expected):
    """By call and output. The unit is the output's level on its loudest call."""
    layouts = [[[(y.shape, y.dtype) for y in call] for call in side] for side in (actual, expected)]
    assert layouts[0] == layouts[1]

    def levels(calls):
        return torch.tensor([[y.square().mean().sqrt() for y in call] for call in calls])

    noise = [map(torch.sub, *pair) for pair in zip(actual, expected, strict=True)]
    return levels(noise) / levels(expected).amax(0).clamp(min=0.05)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
@pytest.mark.parametrize("seed", range(GRAPHS))
def test_backend_errs_no_more_than_the_reference(backend, seed, calibrated):
    model, inputs = generate(seed)
    print(model, [tuple(x.shape) for x in inputs])
    expected = answers(model, inputs)
    options = {"calibration": inputs} if calibrated else {}

    reference = qcore.quantize(model, "reference", **options)
    reference_errors = errors(answers(reference, inputs), expected)
    assert reference_errors.max() < REFERENCE_ERROR

    q = reference if backend == "reference" else qcore.quantize(model, backend, **options)
    allowed = TIMES_REFERENCE * reference_errors.amax(0) + ONE_ROUNDING
    channels_last = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in inputs]
    for threads, batches in ((1, inputs), (3, inputs), (3, channels_last)):
        torch.set_num_threads(threads)
        found = errors(answers(q, batches), answers(model, batches))
        assert (found <= allowed).all(), f"on {threads} threads:\n{qcore.report(q)}"
