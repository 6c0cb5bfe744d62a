"""One small network of each common family, with the shape of its input."""

import torch
from torch import nn

from support.models import trained


def unit(inputs, outputs, kernel=3, stride=1, groups=1, act=nn.ReLU):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, trained(nn.BatchNorm2d(outputs)), act())


def classifier(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 20))


class Skip(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gate(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Dense(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], dim=1)


class Shuffle(nn.Sequential):
    def forward(self, x):
        kept, changed = x.chunk(2, dim=1)
        x = torch.cat([kept, super().forward(changed)], dim=1)
        count, channels, height, width = x.shape
        halves = x.view(count, 2, channels // 2, height, width).transpose(1, 2).contiguous()
        return halves.view(count, channels, height, width)


def residual():
    block = Skip(unit(32, 64, 1), unit(64, 64, groups=16), unit(64, 32, 1, act=nn.Identity))
    return nn.Sequential(unit(3, 32, 7, 2), nn.MaxPool2d(3, 2, 1), block, nn.ReLU(), classifier(32))


def inverted_residual():
    gate = Gate(nn.Conv2d(72, 18, 1), nn.SiLU(), nn.Conv2d(18, 72, 1), nn.Hardsigmoid())
    expand, spatial = unit(24, 72, 1, act=nn.Hardswish), unit(72, 72, 5, groups=72, act=nn.SiLU)
    plain = (
        unit(24, 96, 1, act=nn.ReLU6),
        unit(96, 96, 3, 2, 96, nn.ReLU6),
        unit(96, 40, 1, act=nn.Identity),
    )
    block = Skip(expand, spatial, gate, unit(72, 24, 1, act=nn.Identity))
    return nn.Sequential(unit(3, 24, stride=2), block, *plain, classifier(40))


def shuffled():
    blocks = (Shuffle(unit(29, 29, 1), unit(29, 29, groups=29), unit(29, 29, 1)) for _ in range(2))
    return nn.Sequential(unit(3, 58, stride=2), *blocks, unit(58, 64, 1), classifier(64))


def densely_connected():
    blocks = (Dense(trained(nn.BatchNorm2d(c)), nn.ReLU(), unit(c, 16)) for c in (24, 40))
    return nn.Sequential(unit(3, 24), *blocks, nn.AvgPool2d(2), unit(56, 32, 1), classifier(32))


def u_shaped():
    inner = Dense(nn.MaxPool2d(2), unit(32, 32), nn.Upsample(scale_factor=2, mode="bilinear"))
    outer = Dense(nn.MaxPool2d(2), unit(16, 32), inner, nn.ConvTranspose2d(64, 16, 2, stride=2))
    return nn.Sequential(unit(3, 16), outer, unit(32, 16), nn.Conv2d(16, 5, 1))


def one_dimensional():
    spatial = nn.Conv1d(32, 32, 5, padding=2, groups=32, padding_mode="reflect")
    front = nn.Conv1d(2, 32, 10, stride=5), nn.GELU(), nn.MaxPool1d(2)
    return nn.Sequential(*front, spatial, nn.ReLU(), nn.ConvTranspose1d(32, 4, 4, 2))


_IMAGES = (3, 3, 32, 28)
NETWORKS = {
    "residual": (residual, _IMAGES),
    "inverted_residual": (inverted_residual, _IMAGES),
    "shuffled": (shuffled, _IMAGES),
    "densely_connected": (densely_connected, _IMAGES),
    "u_shaped": (u_shaped, _IMAGES),
    "one_dimensional": (one_dimensional, (3, 2, 400)),
}
