"""Whole models: the lowering, and what must hold in a fresh process."""

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_int8, assert_layers, assert_tracks, records
from support.models import Residual, batches, chain, conv
from support.processes import WITHOUT_VNNI, run_fresh


def operators_of(q, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        q(x)
    return [event.name for event in profile.events() if event.cpu_parent is None]


def test_quint8_flows_from_layer_to_layer_and_through_reshapes(engine):
    model = chain(
        first=conv(),
        act=nn.ReLU(),
        pool=nn.MaxPool2d(2),
        second=conv(),
        flatten=nn.Flatten(),
        third=nn.Linear(32 * 16, 64),
        last=nn.Linear(64, 64),
    )
    q = qcore.quantize(model, engine.name, calibration=batches(16, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    operators = operators_of(q, x)
    assert operators.count("quantized::conv2d") == 2
    assert operators.count("aten::quantize_per_tensor") == 1
    before_last_layer = operators[: operators.index("quantized::linear")]
    assert not {"aten::dequantize", "aten::set_"} & set(before_last_layer)


@pytest.mark.parametrize("engine", ["fbgemm"], indirect=True)
@pytest.mark.parametrize("outlier", [0.0, -300.0], ids=["even", "one_loud_channel"])
def test_residual_add_runs_on_torchs_operator_unless_that_loses_channels(engine, outlier):
    model = Residual().eval()
    model.body.bias[0] += outlier
    q = qcore.quantize(model, engine.name, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert ("quantized::add_relu" in operators_of(q, x)) == (not outlier)


def test_declined_depthwise_layer_leaves_its_neighbours_in_int8(engine):
    depthwise = nn.Conv2d(32, 32, 9, padding=4, groups=32)
    model = chain(first=nn.Conv2d(32, 32, 1), depthwise=depthwise, last=conv())
    q = qcore.quantize(model, engine.name, calibration=batches(4, 32, 8, 8))

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), model(x))
    assert_layers(q, "int8", "first", "last")
    assert "float is faster" in records(q, "depthwise")[0].reason


def test_second_thread_changes_no_value_and_stays_available(engine):
    model, x = Residual().eval(), torch.randn(2, 32, 40, 40)
    q = qcore.quantize(model, engine.name, calibration=[x])
    expected = q(x)

    torch.set_num_threads(2)
    assert torch.equal(q(x), expected)
    assert q(x * torch.nan).isnan().all()
    assert torch.get_num_threads() == 2
    assert_int8(q)


def test_fresh_process_without_vnni_neither_saturates_nor_warns(engine, tmp_path):
    model = chain(dense=conv(), grouped=conv(groups=8), depthwise=conv(groups=32))
    for layer in model:
        layer.weight.fill_(1 / layer.weight[0].numel())
    x = torch.linspace(0, 1, 8).view(8, 1, 1, 1).repeat(1, 32, 6, 6)
    torch.save((model, x), tmp_path / "job.pt")

    script = f"""
        import warnings
        model, x = torch.load("job.pt", weights_only=False)
        with warnings.catch_warnings(record=True, action="always") as caught:
            options = {{"calibration": [x]}}, {{"example_inputs": (x,)}}
            models = [qcore.quantize(model, {engine.name!r}, **each) for each in options]
            outputs = [(q(x), qcore.report(q).int8_share) for q in models]
        result = outputs, [str(warning.message) for warning in caught]
    """
    outputs, warnings = run_fresh(script, tmp_path, WITHOUT_VNNI)
    for output, int8_share in outputs:
        assert_tracks(output, model(x))
        assert int8_share > 0.95
    assert warnings == []


def test_backend_is_unusable_without_its_engine(engine, monkeypatch):
    monkeypatch.setattr(torch._C, "_supported_qengines", list)
    assert f"no {engine.name} engine" in qcore.backends()[engine.name].reason


def test_backend_is_unusable_without_the_quantized_dtypes(engine, monkeypatch):
    monkeypatch.delattr(torch, "quint8")
    statuses = qcore.backends()
    assert "dropped its quantized dtypes" in statuses[engine.name].reason
    assert statuses["reference"].usable
