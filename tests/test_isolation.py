"""One backend never reaches into another."""

import copy
import importlib.metadata

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_tracks, int8_patterns
from support.models import batches, conv
from support.processes import call_together, run_fresh

FIRST_PARTY = ("onednn", "fbgemm", "qnnpack")
ONEDNN_FUSIONS = {"conv2d+add+relu", "conv2d+add", "linear+leaky_relu", "linear+tanh"}


class EveryFusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = conv(), conv(), conv()
        self.hidden, self.gate, self.head = nn.Linear(512, 64), nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (self.first(x) + x).relu()
        x = (self.second(x) + x).flatten(1)
        return self.head(self.gate(nn.functional.leaky_relu(self.hidden(x))).tanh())


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return EveryFusion().eval()


@pytest.fixture(scope="module")
def quantized(model):
    """The model on each backend that runs here. onednn goes first, so it could leave traces."""
    statuses, data = qcore.backends(), batches(16, 32, 4, 4)
    usable = [name for name in FIRST_PARTY if "cannot run here" not in str(statuses[name])]
    return {name: qcore.quantize(model, name, calibration=data) for name in usable}


@pytest.fixture(params=FIRST_PARTY)
def name(request, quantized):
    if request.param not in quantized:
        pytest.skip(f"{request.param} cannot run here")
    return request.param


def test_only_onednn_gets_its_fusions(name, quantized):
    found = ONEDNN_FUSIONS.intersection(int8_patterns(quantized[name]))
    assert found == (ONEDNN_FUSIONS if name == "onednn" else set())


def test_backend_imports_no_other_and_works_when_installed_alone(name, tmp_path):
    entry = importlib.metadata.entry_points(group="qcore.backends")[name]
    info = tmp_path / "site" / "alone-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: alone\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[qcore.backends]\n{name} = {entry.value}\n")

    script = f"""
        import functools, importlib_metadata, sys
        from support.models import convnet
        model, x = convnet(), torch.randn(4, 32, 8, 8)
        qcore.quantize(model, {name!r}, calibration=[x])(x)
        imported = [module for module in sys.modules if module.startswith("qcore")]

        # From here on, the others can be neither found nor imported.
        sys.modules.update({{f"qcore_{{other}}": None for other in {set(FIRST_PARTY) - {name}}}})
        importlib_metadata.distributions = functools.partial(
            importlib_metadata.distributions, path=["site"]
        )
        q = qcore.quantize(model, calibration=[x])
        result = imported, list(qcore.backends()), qcore.report(q).backend, q(x), model(x)
    """
    imported, installed, default, output, expected = run_fresh(script, tmp_path)
    assert {module.split(".")[0] for module in imported} == {"qcore", f"qcore_{name}"}
    assert ("qcore.torch_engines" in imported) == (name != "onednn")
    assert (installed, default) == ([name], name)
    assert_tracks(output, expected)


@pytest.mark.parametrize("setting", torch.backends.quantized.supported_engines)
def test_backends_run_side_by_side_from_many_threads(setting, model, quantized):
    calls = [(q, torch.randn(size, 32, 4, 4)) for q in quantized.values() for size in (1, 2, 5)]
    expected = [q(x) for q, x in calls]
    # A copy packs its weights again, and sets the engine to do so, while the others run.
    calls += [(lambda x, q=q: copy.deepcopy(q)(x), x) for q, x in calls[::3]]
    expected += expected[::3]

    settings = torch.backends.quantized
    original, settings.engine = settings.engine, setting
    try:
        results = call_together(calls)
        assert settings.engine == setting
    finally:
        settings.engine = original

    for (_, x), outputs, alone in zip(calls, results, expected, strict=True):
        assert all(torch.equal(output, alone) for output in outputs)
        assert_tracks(alone, model(x))
