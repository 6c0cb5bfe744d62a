"""Compare with float, and check that int8 ran: neither a wrong nor an untouched model passes."""

import torch

import qcore

MIN_SNR_DB = 20.0


def assert_tracks(actual, expected, per_dim=None):
    """Require float's structure, and the noise floor on every output or every slice of it."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, (tuple, list)):
        for got, wanted in zip(actual, expected, strict=True):
            assert_tracks(got, wanted, per_dim)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    signal, noise = expected.double(), actual.double() - expected.double()
    if per_dim is None:
        signal, noise, per_dim = signal[None], noise[None], 0
    signal, noise = (t.movedim(per_dim, 0).flatten(1).norm(dim=1) for t in (signal, noise))
    snr_db = (20 * torch.log10(signal / noise)).where(noise != 0, torch.inf).min().item()
    assert snr_db >= MIN_SNR_DB, f"signal-to-noise ratio is {snr_db:.1f} dB"


def assert_int8(q, share=0.99):
    actual = qcore.report(q).int8_share
    assert share <= actual <= 1, f"int8 share is {actual:.2f}"


def records(q, name):
    found = [layer for layer in qcore.report(q).layers if layer.name == name]
    assert found, f"{name} is missing from the report"
    return found


def assert_layers(q, dtype, *names):
    for name in names:
        assert {layer.dtype for layer in records(q, name)} == {dtype}, f"{name} is not {dtype}"


def assert_int8_or_explained(q, name):
    assert all(layer.dtype == "int8" or layer.reason for layer in records(q, name))


def int8_patterns(q):
    return sorted(layer.pattern for layer in qcore.report(q).layers if layer.dtype == "int8")
