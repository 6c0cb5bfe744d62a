"""The `qcore` command."""

import json

import pytest
import torch
from torch import nn

import qcore
from qcore._cli import main


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(10, 32), nn.Linear(32, 8)

    def forward(self, tokens, *, mask, scale=1):
        return self.head(self.table(tokens) * mask[..., None] * scale)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("command") / "model.qcore"
    inputs = {"tokens": torch.randint(10, (2, 5)), "mask": torch.ones(2, 5), "scale": 2}
    qcore.save(qcore.quantize(Encoder(), "reference", example_inputs=inputs), path)
    return str(path)


def test_backends(capsys):
    assert main(["backends"]) == 0
    assert "reference: usable" in capsys.readouterr().out


def test_inspect(file, capsys):
    assert main(["inspect", file]) == 0
    assert capsys.readouterr().out.strip() == str(qcore.report(qcore.load(file)))


def test_bench(file, backend, capsys):
    assert main(["bench", file, "--json", "--batch=3", "--threads=1", f"--backend={backend}"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["backend"], result["input_shapes"]) == (backend, [[3, 5], [3, 5]])
    assert result["seconds"] > 0
    assert result["layers"][-1]["seconds"] > 0


def test_refusal_is_one_line(capsys):
    assert main(["inspect", __file__]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "is not a qcore file" in line
