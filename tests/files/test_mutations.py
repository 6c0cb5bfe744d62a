"""A file that was changed at random gives a clear error or a working model, never a crash."""

import contextlib
import copy
import os
import random

import pytest
import torch

import qcore
from support.files import Toy, ToyEncoder, editing

ROUNDS = int(os.environ.get("QCORE_MUTATIONS", 200))
ODD_VALUES = [None, True, -1, 0, 1, 2, 2**31, 2**63, 0.5, float("nan"), "", "x\ud800", [], {}]
TENSOR_CHANGES = [
    *(torch.neg, torch.zeros_like, torch.flatten, torch.Tensor.half, torch.Tensor.long),
    *(lambda x: x[None], lambda x: x.flatten()[1:], lambda x: x * 1e30, lambda x: x / 0),
]


def places(value):
    """Each (container, key) in a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def change_document(source, target, rng):
    with editing(source, target) as (document, _):
        everywhere = list(places(document))
        container, key = rng.choice(everywhere)
        old = container[key]
        # A value from a place of the same name is the likeliest to get past the first checks.
        alike = [other[key] for other, other_key in everywhere if other_key == key]
        near = old + rng.choice([-1, 1]) if type(old) is int else rng.choice(alike)
        container[key] = copy.deepcopy(
            rng.choice([near, rng.choice(alike), rng.choice(ODD_VALUES)])
        )
        if rng.random() < 0.1:
            del container[key]


def change_tensor(source, target, rng):
    with editing(source, target) as (_, tensors):
        name = rng.choice(sorted(tensors))
        tensors[name] = rng.choice(TENSOR_CHANGES)(tensors[name])


def change_bytes(source, target, rng):
    data = bytearray(source.read_bytes())
    start = rng.randrange(len(data))
    data[start : start + rng.choice([1, 1, 1, 8])] = rng.randbytes(1)
    target.write_bytes(data)


@pytest.mark.parametrize("change", [change_document, change_tensor, change_bytes])
@pytest.mark.parametrize("toy", [Toy, ToyEncoder])
def test_changed_file_is_refused_or_works(backend, toy, change, path):
    original, skeleton = path.with_name("original"), toy()
    x = torch.randn(2, 3, 8, 8) if toy is Toy else torch.randint(10, (2, 6))
    qcore.save(qcore.quantize(toy(), backend, calibration=[x]), original)
    answered = 0
    for seed in range(ROUNDS if change is change_document else ROUNDS // 4):
        change(original, path, random.Random(seed))
        try:
            loaded = qcore.load(path, model=skeleton if seed % 2 else None)
        except qcore.QcoreError as refusal:
            assert str(refusal).isprintable(), seed  # noqa: PT017
            continue
        assert str(qcore.report(loaded))
        # A well-formed graph may still not fit this input, and torch then says so.
        with contextlib.suppress(RuntimeError, IndexError):
            loaded(x)
            answered += 1
    assert answered
