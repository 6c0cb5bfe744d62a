"""Global state, copies, files and threads."""

import copy
import io
import pickle

import pytest
import torch

import qcore
from support.checks import (
    assert_int8,
    assert_tracks,
)
from support.models import Residual, batches, convnet
from support.processes import call_together, run_fresh


def test_float_model_is_left_as_it_was(backend):
    model = convnet()
    before = copy.deepcopy(model)
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), before(x))
    assert repr(model) == repr(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(model(x), before(x))
    assert_int8(q)


def test_global_engine_neither_matters_nor_changes(backend):
    model, calibration, x = Residual().eval(), batches(4, 32, 8, 8), torch.randn(4, 32, 8, 8)
    settings = torch.backends.quantized
    original, outputs = settings.engine, []
    try:
        for engine in settings.supported_engines:
            settings.engine = engine
            q = qcore.quantize(model, backend=backend, calibration=calibration)
            outputs.append(q(x))
            assert settings.engine == engine
    finally:
        settings.engine = original

    assert_tracks(outputs[0], model(x))
    assert all(torch.equal(output, outputs[0]) for output in outputs)
    assert_int8(q)


def test_saved_file_runs_in_a_fresh_process_without_the_model_class(backend, tmp_path):
    class KnownOnlyHere(Residual):
        pass

    model = KnownOnlyHere().eval()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))
    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_int8(q)
    qcore.save(q, tmp_path / "saved")
    torch.save(x, tmp_path / "input.pt")

    script = """
        engine = torch.backends.quantized.engine
        q = qcore.load("saved")
        output = q(torch.load("input.pt"))
        result = output, qcore.report(q).backend, torch.backends.quantized.engine == engine
    """
    output, loaded_backend, engine_unchanged = run_fresh(script, tmp_path)
    assert torch.equal(output, q(x))
    assert loaded_backend == backend
    assert engine_unchanged


def through_pickle(module):
    return pickle.loads(pickle.dumps(module))


def through_torch_save(module):
    stream = io.BytesIO()
    torch.save(module, stream)
    stream.seek(0)
    return torch.load(stream, weights_only=False)


@pytest.mark.parametrize("round_trip", [copy.deepcopy, through_pickle, through_torch_save])
def test_copy_of_a_copy_is_a_whole_module_with_identical_outputs(backend, round_trip):
    model = convnet()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    restored = round_trip(round_trip(q).eval())
    assert_tracks(restored(x), model(x))
    assert torch.equal(restored(x), q(x))
    assert repr(restored)
    assert list(restored.state_dict()) == list(q.state_dict())
    assert_int8(restored)


def test_first_calls_from_eight_threads_match_serial_calls(backend):
    model = convnet()
    q = qcore.quantize(model, backend=backend, calibration=batches(4, 32, 8, 8))

    inputs = [torch.randn(2, 32, size, size) for size in range(6, 14)]
    results = call_together([(q, x) for x in inputs])
    for x, outputs in zip(inputs, results, strict=True):
        assert_tracks(outputs[0], model(x))
        assert all(torch.equal(output, q(x)) for output in outputs)
    assert_int8(q)
