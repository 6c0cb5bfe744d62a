import pytest
import torch

import qcore
from qcore._registry import load_backend


@pytest.fixture(scope="session", params=["fbgemm", "qnnpack"])
def engine(request):
    """The loaded backend."""
    try:
        return load_backend(request.param)
    except qcore.QcoreError as refusal:
        if "cannot run here" not in str(refusal):
            raise
        pytest.skip(str(refusal))


@pytest.fixture
def check(engine):
    """Compare a mapped module with its reference, under every process-wide engine."""

    def check(reference, *inputs, steps=1, **late_options):
        module = engine.mappings[reference.op](reference)
        settings, results = torch.backends.quantized, []
        original = settings.engine
        try:
            for name in settings.supported_engines:
                settings.engine = name
                results.append(module(*inputs, **late_options))
        finally:
            settings.engine = original
        assert all(torch.equal(result, results[0]) for result in results)

        actual, expected = results[0], reference(*inputs, **late_options)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        step = expected.abs().max() / 1e5 if expected.is_floating_point() else 1
        error = (actual.float() - expected.float()) / step
        assert error.abs().max() <= steps
        assert error.mean().abs() <= 0.25 * steps

    return check
