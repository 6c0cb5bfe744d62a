"""What the report says, how it shows that, and what it measures on request."""

import copy
import json
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn

import qcore
from support.models import batches, chain, mlp
from support.planted import Planted, PlantedInPython


@pytest.fixture(scope="module")
def planted():
    torch.manual_seed(0)
    model = Planted()
    return model, qcore.quantize(model, "reference", calibration=batches(32, 64))


def test_sizes_and_error_survive_copies_and_files(planted, tmp_path):
    model, q = planted
    report = qcore.report(q)
    assert report.float_bytes == sum(each.nbytes for each in model.parameters())
    assert 0.25 < report.quantized_bytes / report.float_bytes < 0.33
    assert 9 < report.snr_db < 25

    qcore.save(q, tmp_path / "file")
    for other in (qcore.load(tmp_path / "file"), pickle.loads(pickle.dumps(q))):
        assert qcore.report(other) == report


def test_harmful_layer_ranks_first(planted, backend, tmp_path):
    model, q = planted
    qcore.save(q, tmp_path / "file")
    loaded = qcore.load(tmp_path / "file", backend=backend)
    report = qcore.report(loaded, torch.randn(32, 64), model=model)

    worst, *others = report.damage
    assert worst.name == "harmful"
    assert {each.name for each in others} == {"before.0", "before.2", "after.0", "after.2"}
    assert worst.snr_db + 10 < others[0].snr_db
    for layer in report.layers:
        assert layer.seconds > 0 or layer.dtype == "float"
        assert (layer.kernel == "torch") <= (layer.dtype == "float")
    assert json.loads(json.dumps(report.to_dict()))["damage"][0]["name"] == "harmful"
    assert "most harmful" in str(report)


def test_python_parts_are_timed_and_ranked():
    model, x = PlantedInPython(), torch.randn(32, 64)
    report = qcore.report(qcore.quantize(model, "reference"), x, model=model)
    assert report.damage[0].name == "harmful"
    assert 30 < {each.name: each.snr_db for each in report.damage}["recurrent"] < 100
    assert all(layer.seconds > 0 for layer in report.layers)
    assert report.snr_db is None


def test_ranked_names_can_be_excluded():
    model = chain(table=nn.Embedding(9, 32), block=nn.TransformerEncoderLayer(32, 2, 32))
    x = torch.randint(9, (5, 2))
    q = qcore.quantize(model, "reference", example_inputs=x)
    names = [each.name for each in qcore.report(q, x, model=model).damage]
    assert {"table", "block.self_attn", "block.linear1"} <= set(names)
    without = qcore.quantize(model, "reference", example_inputs=x, exclude=names)
    assert qcore.report(without).int8_share == 0


def test_measuring_leaves_the_state_alone():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    model, x = Counting(16, 16), torch.randn(2, 16)
    q = qcore.quantize(model, "reference", example_inputs=x)
    qcore.report(q, x, model=model)
    assert q.calls == model.calls == 0


def test_names_stay_text():
    name = "<script>\x1b[2J"
    model = nn.Sequential(OrderedDict({name: nn.Linear(16, 16)}))
    report = qcore.report(qcore.quantize(model, "reference"))
    assert "\x1b" not in str(report)
    assert "&lt;script&gt;" in report._repr_html_()
    assert "<script>" not in report._repr_html_()
    assert report.to_dict()["layers"][0]["name"] == name


def test_exact_model_gives_strict_json():
    q = qcore.quantize(nn.ReLU(), "reference", calibration=batches(2, 4))
    assert json.dumps(qcore.report(q).to_dict(), allow_nan=False)


def test_refusals(planted):
    model, q = planted
    x, retrained = torch.randn(4, 64), copy.deepcopy(model)
    retrained.after[0].reset_parameters()
    for inputs, float_model, message in [
        (None, model, "takes data"),
        (x, retrained, "after.0"),
        (x, q, "already quantized"),
        (x, mlp(), "fails on inputs"),
        (x[:, :3], None, "fails on inputs"),
        (x / 0, None, "not finite"),
    ]:
        with pytest.raises(qcore.QcoreError, match=message):
            qcore.report(q, inputs, model=float_model)
