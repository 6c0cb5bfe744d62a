"""Quantizing without data."""

import torch

import qcore
from support.checks import assert_int8, assert_tracks
from support.models import mlp


def test_data_free_call_follows_any_input_scale(backend):
    model = mlp()
    q = qcore.quantize(model, backend=backend)

    for scale in (0.01, 1.0, 1000.0):
        x = torch.randn(4, 9, 128) * scale
        assert_tracks(q(x), model(x))
    assert_int8(q)


def test_data_free_result_for_a_row_ignores_the_rest_of_the_batch(backend):
    model = mlp()
    q = qcore.quantize(model, backend=backend)

    x = torch.randn(2, 128) * torch.tensor([[1.0], [200.0]])
    assert_tracks(q(x), model(x), per_dim=0)
    torch.testing.assert_close(q(x)[:1], q(x[:1]), rtol=0, atol=2e-3)
    assert_int8(q)
