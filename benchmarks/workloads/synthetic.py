"""Models with random weights, on random vectors."""

from pathlib import Path

import torch
from torch import nn

from benchmarks.workloads import models
from benchmarks.workloads.workload import Evaluation, Family, Inputs, Workload

BATCHES = 64
MLP_WIDTHS = (256, 512, 512, 256, 64)
LSTM_WIDTH = 512
LSTM_STEPS = 64


def mlp(*, data: Path | None, batch: int = 1) -> Workload:
    model = models.settle_batch_norms(models.mlp(MLP_WIDTHS), torch.randn(1024, MLP_WIDTHS[0]))
    return _on_noise(model, (batch, MLP_WIDTHS[0]), "feedforward", evaluate=data is not None)


def lstm(*, data: Path | None, batch: int = 1) -> Workload:
    model = models.Recurrent(LSTM_WIDTH, layers=2).eval()
    return _on_noise(model, (batch, LSTM_STEPS, LSTM_WIDTH), "recurrent", evaluate=data is not None)


def _on_noise(model: nn.Module, shape: tuple[int, ...], family: Family, evaluate: bool) -> Workload:
    def draw() -> list[Inputs]:
        return [(torch.randn(shape),) for _ in range(BATCHES)]

    calibration, held_out = draw(), draw()
    evaluation = Evaluation(lambda: held_out, BATCHES * shape[0]) if evaluate else None
    return Workload(model, held_out[:1], calibration, evaluation, family)
