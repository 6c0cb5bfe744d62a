"""Quantize a small residual network, and print its fusions, error, size and speed-up.

Nothing is downloaded: the weights and the images are random.
"""

import tempfile
import timeit
from pathlib import Path

import torch
from torch import nn

import qcore


def conv_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = conv_norm(channels, channels), conv_norm(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + x)


def milliseconds(module: nn.Module, x: torch.Tensor) -> float:
    return 1000 * min(timeit.repeat(lambda: module(x), number=1, repeat=50))


torch.manual_seed(0)
torch.set_grad_enabled(False)
model = nn.Sequential(
    *(conv_norm(3, 64, stride=2), nn.ReLU(), nn.MaxPool2d(2), Block(64)),
    *(conv_norm(64, 128, stride=2), nn.ReLU(), Block(128), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    *(nn.Linear(128, 256), nn.LeakyReLU(), nn.Linear(256, 10)),
).eval()
batches = [torch.randn(4, 3, 128, 128) for _ in range(8)]

q = qcore.quantize(model, calibration=batches)

x = torch.randn(1, 3, 128, 128)
error = (q(x) - model(x)).norm() / model(x).norm()
float_bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
with tempfile.TemporaryDirectory() as folder:
    qcore.save(q, Path(folder, "model.qcore"))
    int8_bytes = Path(folder, "model.qcore").stat().st_size
before, after = milliseconds(model, x), milliseconds(q, x)

print(qcore.report(q), end="\n\n")
print(f"error     {error:.2%} of the float output")
print(f"size      {float_bytes / 1e6:.2f} MB -> {int8_bytes / 1e6:.2f} MB")
print(f"speed-up  {before / after:.1f}x ({before:.2f} ms -> {after:.2f} ms)")
