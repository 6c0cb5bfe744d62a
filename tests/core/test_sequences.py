"""Transformers, embeddings and recurrent layers."""

import math

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import qcore
from support.checks import assert_int8, assert_layers, assert_tracks
from support.files import reloaded
from support.models import chain
from support.networks import ShiftedWindows


class HandWritten(nn.Module):
    """A block with every idiom spelt out, and a classifier on its first token."""

    def __init__(self):
        super().__init__()
        self.words, self.gain = nn.Embedding(100, 64), nn.Parameter(torch.rand(64) + 0.5)
        self.mix, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.gate, self.up, self.down = nn.Linear(64, 96), nn.Linear(64, 96), nn.Linear(96, 64)
        self.head = nn.Linear(64, 32)

    def forward(self, ids, mask):
        x = self.words(ids)
        normalized = self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        query, key, value = self.mix(normalized).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        bias = (1.0 - mask[:, None, None, :].float()) * torch.finfo().min
        weights = (query @ key.transpose(-1, -2) / 4 + bias).softmax(-1)
        x = x + self.out((weights @ value).transpose(1, 2).flatten(2))
        gate = self.gate(x)
        x = x + self.down(gate * torch.sigmoid(gate) * self.up(x))
        y = self.head(x[:, 0])
        return 0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * torch.pow(y, 3))))


def sentences(count, length):
    lengths = torch.randint(1, length + 1, (count, 1))
    return torch.randint(100, (count, length)), (torch.arange(length) < lengths).long()


@pytest.mark.parametrize("calibrated", [True, False])
def test_hand_written_transformer(backend, calibrated):
    model = HandWritten().eval()
    q = qcore.quantize(model, backend, calibration=[sentences(8, 12)] * 2 if calibrated else None)

    for shape in [(8, 12), (1, 1), (3, 40)]:
        inputs = sentences(*shape)
        assert_tracks(q(*inputs), model(*inputs), per_dim=0)
    layers = {layer.name: layer for layer in qcore.report(q).layers}
    ops = {op for layer in layers.values() for op in layer.pattern.split("+")}
    assert ops == {
        "embedding",
        "rms_norm",
        "linear",
        "attention",
        "silu",
        "gelu",
        "add",
        "mul",
        "_to_copy",
        "rsub",
    }
    assert layers["down"].multiply_adds == 8 * 96 * 64, "only the first token is needed"
    assert_layers(q, "int8", "words", "mix", "out", "gate", "up", "down", "head")


def test_attention_with_a_position_bias_and_a_mask(backend):
    class Biased(HandWritten):
        def forward(self, ids, mask):
            x, places = self.words(ids), torch.arange(ids.shape[1])
            query, key, value = self.mix(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
            bias = -(places - places[:, None]).abs() * self.gain[:4, None, None]
            padding = (1.0 - mask[:, None, None, :].float()) * torch.finfo().min
            weights = (query @ key.mT / 4 + bias + padding).softmax(-1)
            again = (key @ query.mT / 8 + bias + padding).softmax(-1) @ (weights @ value)
            return self.out(again.transpose(1, 2).flatten(2))

    model = Biased().eval()
    q = qcore.quantize(model, backend, example_inputs=sentences(8, 12))
    for shape in [(8, 12), (1, 5), (3, 40)]:
        inputs = sentences(*shape)
        assert_tracks(q(*inputs), model(*inputs), per_dim=0)
    assert [layer.pattern for layer in qcore.report(q).layers].count("attention") == 2
    assert_layers(q, "int8", "mix", "out")


@pytest.mark.parametrize("calibrated", [True, False])
def test_attention_in_shifted_windows(backend, calibrated, tmp_path):
    model, x = ShiftedWindows().eval(), torch.randn(2, 10, 13, 32)
    options = {"calibration": [x]} if calibrated else {"example_inputs": x}
    q = reloaded(qcore.quantize(model, backend, **options), tmp_path / "model.qcore")
    for each in (x, torch.randn(3, 9, 7, 32)):
        assert_tracks(q(each) - each, model(each) - each, per_dim=0)
    assert [layer.pattern for layer in qcore.report(q).layers].count("attention") == 1
    assert_layers(q, "int8", "mix", "out")


class ConstantMask(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.project, self.mask = nn.Linear(16, 16), nn.Buffer(mask)

    def forward(self, x):
        heads = self.project(x)[:, None]
        mask = self.mask.expand(x.shape[0], 1, 6, 6)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads, mask)


@pytest.mark.parametrize("keys", [6, 2], ids=["open", "partly_closed"])
def test_constant_mask(backend, keys):
    model, x = ConstantMask(torch.arange(6) < keys).eval(), torch.randn(3, 6, 16)
    q = qcore.quantize(model, backend=backend, example_inputs=(x,))
    assert_tracks(q(x), model(x))
    assert_layers(q, "int8", "project")


def test_index_outside_the_table_raises_as_in_float(backend):
    model = chain(words=nn.Embedding(10, 32), head=nn.Linear(32, 8))
    q = qcore.quantize(model, backend, example_inputs=torch.tensor([[1, 2]]))
    with pytest.raises(IndexError):
        q(torch.tensor([[1, 10]]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    model = chain(bag=nn.EmbeddingBag(500, 32, mode=mode, padding_idx=3), head=nn.Linear(32, 16))
    q = qcore.quantize(model, "onednn")

    for ids in (torch.randint(6, (7, 5)), torch.randint(4, 500, (2, 9))):
        assert_tracks(q(ids), model(ids))
    assert_layers(q, "int8", "bag", "head")
    assert q.bag.weight.weight.values.dtype == torch.int8


RECURRENT = {
    "lstm": lambda: nn.LSTM(24, 40, num_layers=2),
    "lstm_both_ways": lambda: nn.LSTM(24, 40, 2, batch_first=True, bidirectional=True),
    "lstm_projected": lambda: nn.LSTM(24, 40, proj_size=20, bias=False),
    "gru": lambda: nn.GRU(24, 40, num_layers=2, bidirectional=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layer(backend, name):
    model = RECURRENT[name]().eval()
    q = qcore.quantize(model, backend)

    x = torch.randn(5, 5, 24)
    state = model(x)[1]
    for inputs in [(x,), (torch.randn(9, 1, 24),), (x[0],), (x, state)]:
        assert_tracks(q(*inputs), model(*inputs))
    packed = pack_padded_sequence(x, [3, 5, 1, 5, 2], enforce_sorted=False)
    (output, final), (expected, expected_final) = q(packed), model(packed)
    assert_tracks((output.data, final), (expected.data, expected_final))
    assert not torch.equal(output.data, expected.data)
    assert_int8(q)


class TiedHead(nn.Module):
    """Like GPT-2, it ends in a norm with a few huge gains, whose channels carry little."""

    def __init__(self, is_captured_whole):
        super().__init__()
        self.words, self.mix, self.norm = nn.Embedding(200, 64), nn.Linear(64, 64), nn.LayerNorm(64)
        self.head = nn.Linear(64, 200, bias=False)
        self.head.weight, self.is_captured_whole = self.words.weight, is_captured_whole
        self.norm.weight.data[:2], self.words.weight.data[:, :2] = 200, 0.001

    def forward(self, ids):
        x = self.words(ids)
        if not self.is_captured_whole and x.sum() > 1e9:
            x = -x
        return self.head(self.norm(self.mix(x))[:, 1:]), x


@pytest.mark.parametrize("is_captured_whole", [True, False], ids=["whole", "in_parts"])
@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
def test_output_layer_tied_to_a_table_is_smoothed(backend, calibrated, is_captured_whole, tmp_path):
    model, ids = TiedHead(is_captured_whole).eval(), torch.randint(200, (4, 12))
    q = qcore.quantize(model, backend, calibration=[ids] if calibrated else None)
    assert_tracks(q(ids), model(ids))
    assert_layers(q, "int8", "words", "mix", "head")
    qcore.save(q, tmp_path / "tied.qcore")
    loaded = qcore.load(tmp_path / "tied.qcore", backend=backend, model=TiedHead(is_captured_whole))
    torch.testing.assert_close(loaded(ids), q(ids))
    assert loaded.head.weight.weight is loaded.words.weight.weight
