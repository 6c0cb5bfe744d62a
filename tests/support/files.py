"""Toy models to save, and ways to edit a saved file."""

import contextlib
import json

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

import qcore
from support.models import trained


class Toy(nn.Module):
    """Captured whole, with an op of every kind."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.norm = trained(nn.BatchNorm2d(8))
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.up = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.late_norm = trained(nn.BatchNorm2d(16))
        self.head = nn.Linear(8, 5)
        self.eval()

    def forward(self, x):
        y = functional.max_pool2d(self.norm(self.stem(x)).relu(), 2)
        y = torch.cat([functional.hardswish(self.depthwise(y)) + y, y], 1)
        y = self.up(self.late_norm(y))
        features = functional.adaptive_avg_pool2d(y, 1).view(x.shape[0], -1)
        return {"features": features, "scores": self.head(features).softmax(-1)}


class ToyEncoder(nn.Module):
    """Captured whole, with the ops of a transformer."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(10, 16), nn.LayerNorm(16)
        self.projection = nn.Linear(16, 48)

    def forward(self, tokens):
        y = self.norm(self.table(tokens))
        query, key, value = self.projection(y)[:, None].split(16, -1)
        mask = (tokens > 0)[:, None, None]
        return y + functional.scaled_dot_product_attention(query, key, value, mask)[:, 0]


class Branching(nn.Module):
    """Its control flow, its state and its recurrent layer stay Python."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.ReLU())
        self.rarely, self.memory = nn.Linear(16, 16), nn.GRU(16, 16, batch_first=True)
        self.head = nn.Linear(16, 4)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("shift", torch.randn(16), persistent=False)
        self.factor = torch.rand(16)

    def forward(self, x):
        self.calls += 1
        y = self.body(x) * self.factor + self.shift
        return self.head(self.memory(self.rarely(y) if x.sum() > 0 else y)[0])


def reloaded(q, path, **options):
    qcore.save(q, path)
    return qcore.load(path, **options)


@contextlib.contextmanager
def editing(source, target=None):
    """Yield a file's document and tensors, and write them back afterwards."""
    with safe_open(source, "pt") as file:
        document = json.loads(file.metadata()["qcore"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    yield document, tensors
    save_file(tensors, target or source, {"qcore": json.dumps(document)})
