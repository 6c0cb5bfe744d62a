"""Exported models, run in ONNX Runtime."""

import sys

import pytest
import torch
from torch import nn

import qcore
from support.checks import assert_tracks
from support.models import Residual, batches, chain, conv, mlp, trained
from support.planted import PlantedInPython

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(q, path):
    qcore.export_onnx(q, path)
    onnx.checker.check_model(path, full_check=True)
    assert b"qcore" not in path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # No saturation on AVX2.
    return onnxruntime.InferenceSession(path, options)


def run(session, **inputs):
    feed = {name: x.numpy() for name, x in inputs.items()}
    return [torch.from_numpy(each) for each in session.run(None, feed)]


@pytest.mark.parametrize("calibrated", [True, False])
def test_convolutions_at_any_size(calibrated, path, capfd):
    norm = trained(nn.BatchNorm2d(32))
    norm.weight[:3] = torch.tensor([-1, 0, 1e-12])
    model = chain(
        first=conv(),
        norm=norm,
        act=nn.Hardswish(),
        depthwise=conv(groups=32),
        pool=nn.MaxPool2d(2),
        residual=Residual(),
        up=nn.ConvTranspose2d(32, 8, 2, stride=2, groups=2),
    )
    data = batches(1, 32, 12, 12, count=32)
    options = {"calibration": data} if calibrated else {"example_inputs": data[0]}
    session = exported(qcore.quantize(model, "reference", **options), path)

    assert session.get_inputs()[0].shape == ["input_0", 32, "input_2", "input_3"]
    for x in (torch.randn(1, 32, 12, 12), torch.randn(3, 32, 8, 10)):
        assert_tracks(run(session, input=x), [model(x)])
    assert path.stat().st_size < 0.45 * sum(each.nbytes for each in model.parameters())
    assert capfd.readouterr() == ("", "")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 32), nn.Linear(32, 8)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)

    def forward(self, tokens, padding):
        states = self.block(self.table(tokens), src_key_padding_mask=padding)
        return {"scores": self.head(states[:, 0]), "states": states}


def sentences(count, length):
    padding = torch.arange(length) > torch.randint(1, length, (count, 1))
    return {"tokens": torch.randint(50, (count, length)), "padding": padding}


def test_loaded_transformer_keeps_its_names_and_exclusions(path):
    model = Encoder().eval()
    q = qcore.quantize(model, "reference", calibration=[sentences(8, 9)], exclude="head")
    qcore.save(q, path)
    session = exported(qcore.load(path), path)

    assert [each.name for each in session.get_inputs()] == ["tokens", "padding"]
    assert [each.name for each in session.get_outputs()] == ["scores", "states"]
    for inputs in (sentences(1, 4), sentences(5, 12)):
        assert_tracks(run(session, **inputs), list(q(**inputs).values()))
    graph = onnx.load(path).graph
    assert {node.domain for node in graph.node} == {""}
    assert sum(node.op_type == "QuantizeLinear" for node in graph.node) >= 4


def test_refusals(path, monkeypatch):
    q = qcore.quantize(mlp(), "reference")
    with pytest.raises(qcore.QcoreError, match="seen no input"):
        qcore.export_onnx(q, path)
    recurrent = qcore.quantize(PlantedInPython(), "reference", example_inputs=torch.randn(2, 64))
    with pytest.raises(qcore.QcoreError, match="Python code"):
        qcore.export_onnx(recurrent, path)
    q(torch.randn(2, 128))
    with pytest.raises(qcore.QcoreError, match="Cannot write"):
        qcore.export_onnx(q, path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(qcore.QcoreError, match="extra `onnx`"):
        qcore.export_onnx(q, path)
    assert not path.exists()


def test_decoder_captured_on_one_sequence_takes_a_batch(path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, use_cache=False, **sizes)
    model = transformers.LlamaModel(config).eval()
    mask = (torch.arange(9) >= torch.tensor([[0], [3], [5]])).long()
    inputs = {"input_ids": torch.randint(50, (3, 9)), "attention_mask": mask}
    example = {name: x[:1] for name, x in inputs.items()}
    session = exported(qcore.quantize(model, "reference", example_inputs=example), path)

    assert session.get_outputs()[0].shape == ["input_ids_0", "input_ids_1", 64]
    (y,) = run(session, **inputs)
    assert_tracks(y[mask == 1], model(**inputs).last_hidden_state[mask == 1])
