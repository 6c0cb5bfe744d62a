"""Small architectures, and adapters that give other libraries' models a tensor for an output."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(widths: Iterable[int]) -> nn.Sequential:
    *hidden, last = pairwise(widths)
    layers: list[nn.Module] = []
    for inputs, outputs in hidden:
        layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.Linear(*last), nn.Tanh())


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128), classes: int = 8) -> None:
        super().__init__()
        narrowing = list(pairwise(reversed(widths)))
        self.stem = _double_conv(3, widths[0])
        self.pool = nn.MaxPool2d(2)
        self.encoders = nn.ModuleList(_double_conv(*step) for step in pairwise(widths))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(*step, 2, 2) for step in narrowing)
        self.decoders = nn.ModuleList(_double_conv(2 * width, width) for _, width in narrowing)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = self.stem(image), []
        for encode in self.encoders:
            skips.append(features)
            features = encode(self.pool(features))
        for upsample, decode in zip(self.upsamplers, self.decoders, strict=True):
            features = decode(torch.cat([skips.pop(), upsample(features)], dim=1))
        return self.head(features)


class Recurrent(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.lstm(sequence)[0]


class Adapter(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model


class ImageLogits(Adapter):
    def forward(self, image: Tensor) -> Tensor:
        return self.model(pixel_values=image).logits


class TextLogits(Adapter):
    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).logits


class MeanPooled(Adapter):
    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).to(states.dtype)
        return (states * weights).sum(1) / weights.sum(1)


def settle_batch_norms(model: nn.Module, samples: Tensor) -> nn.Module:
    """Fit a random model's batch norms to `samples`, or its activations vanish or explode."""
    torch.optim.swa_utils.update_bn([samples], model)
    return model.eval()


def _double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)
