"""`quantize` with `evaluate` and `max_drop`."""

import pytest
import torch

import qcore
from qcore._accuracy.search import shortest_prefix, without_passengers
from support.models import batches, mlp
from support.planted import Planted, PlantedInPython


def closeness_to(model, width=64):
    x = torch.randn(256, width)
    expected = model(x)
    return lambda candidate: -(candidate(x) - expected).norm() / expected.std(0).norm() / 16


def float_layers(q):
    return [each.name for each in qcore.report(q).layers if each.reason and each.multiply_adds]


def test_only_the_harmful_layer_returns_to_float(backend, tmp_path):
    model, data = Planted(), batches(32, 64)
    evaluate = closeness_to(model)
    unguided = qcore.quantize(model, backend, calibration=data)
    assert float_layers(unguided) == []
    assert evaluate(unguided) < -0.1

    q = qcore.quantize(model, backend, calibration=iter(data), evaluate=evaluate, max_drop=0.08)
    qcore.save(q, tmp_path / "file")
    for each in (q, qcore.load(tmp_path / "file")):
        assert float_layers(each) == ["harmful"]
        assert evaluate(each) >= -0.08


def test_it_reaches_into_python_parts_without_calibration():
    model = PlantedInPython()
    goal = {"evaluate": closeness_to(model), "max_drop": 0.08}
    q = qcore.quantize(model, "reference", example_inputs=torch.randn(32, 64), **goal)
    assert float_layers(q) == ["harmful"]


def test_goal_that_int8_meets_costs_two_evaluations():
    scores = [0.79, 0.8]
    goal = {"evaluate": lambda _: scores.pop(), "max_drop": 0.01}
    q = qcore.quantize(mlp(), "reference", calibration=batches(4, 128), **goal)
    assert float_layers(q) == scores == []


def test_goal_that_only_float_meets_is_refused():
    model = mlp()
    goal = {"evaluate": closeness_to(model, 128), "max_drop": 1e-5}
    with pytest.raises(qcore.QcoreError, match="No model with a layer in int8"):
        qcore.quantize(model, "reference", calibration=batches(4, 128), **goal)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": None}, "go together"),
        ({"evaluate": None}, "go together"),
        ({"max_drop": -1}, "0 or more"),
        ({"max_drop": torch.nan}, "0 or more"),
        ({"example_inputs": None}, "calibration= or example_inputs="),
        ({"evaluate": lambda _: None}, "returned a NoneType"),
        ({"evaluate": lambda _: torch.nan}, "finite"),
    ],
)
def test_bad_options_are_refused(options, message):
    good = {"evaluate": lambda _: 1, "max_drop": 0, "example_inputs": torch.randn(2, 128)}
    with pytest.raises(qcore.QcoreError, match=message):
        qcore.quantize(mlp(), "reference", **good | options)


@pytest.mark.parametrize("needed", [{0}, {1}, {6}, {2, 11}, {0, 1, 2}, {12}])
def test_search_keeps_just_what_is_needed(needed):
    prefix = shortest_prefix(range(13), needed.issubset)
    assert len(prefix) == max(needed) + 1
    assert set(without_passengers(prefix, needed.issubset)) == needed
