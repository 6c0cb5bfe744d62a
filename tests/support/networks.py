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


class DenseBlock(nn.ModuleList):
    def forward(self, x):
        features = [x]
        for layer in self:
            features.append(layer(torch.cat(features, dim=1)))
        return torch.cat(features, dim=1)


class Ghost(nn.Sequential):
    def forward(self, x):
        y = super().forward(x)[:, : x.shape[1], :, :]
        y += x
        return y


class ShiftedWindows(nn.Module):
    """Attention within windows of 4x4 tokens, of which every other one is masked at its middle."""

    def __init__(self):
        super().__init__()
        self.norm, self.mix, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.bias, self.gain = nn.Parameter(torch.randn(2, 16, 16)), nn.Buffer(torch.rand(2, 1, 1))

    def forward(self, x):
        batch, height, width, _ = x.shape
        padded = nn.functional.pad(self.norm(x), (0, 0, 0, -width % 4, 0, -height % 4))
        down, across = padded.shape[1] // 4, padded.shape[2] // 4
        windows = padded.roll((-2, -1), (1, 2)).view(batch, down, 4, across, 4, 32).transpose(2, 3)
        heads = self.mix(windows.reshape(-1, 16, 32)).view(-1, 16, 3, 2, 16)
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        scores = (query * 0.7) @ key.mT * self.gain + self.bias[None]
        mask = padded.new_zeros(down * across, 16, 16)
        mask[::2, :8, 8:] = -100
        scores = scores.view(batch, down * across, 2, 16, 16) + mask[None, :, None]
        mixed = (scores.view(-1, 2, 16, 16).softmax(-1) @ value).transpose(1, 2).flatten(2)
        image = self.out(mixed).view(batch, down, across, 4, 4, 32).transpose(2, 3)
        return x - 3 * image.reshape(padded.shape).roll((2, 1), (1, 2))[:, :height, :width]


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 32, 3, stride=3), nn.Linear(32, 20)
        self.blocks = nn.Sequential(ShiftedWindows(), ShiftedWindows())

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).permute(0, 2, 3, 1)).mean((1, 2)))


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
    norms = (trained(nn.BatchNorm2d(channels)) for channels in (24, 40, 56))
    block = DenseBlock(
        nn.Sequential(each, nn.ReLU(), unit(each.num_features, 16)) for each in norms
    )
    ghost = Ghost(unit(72, 36, 1), Dense(unit(36, 36, groups=36)))
    return nn.Sequential(unit(3, 24), block, nn.AvgPool2d(2), ghost, classifier(72))


def u_shaped():
    inner = Dense(nn.MaxPool2d(2), unit(32, 32), nn.Upsample(scale_factor=2, mode="bilinear"))
    outer = Dense(nn.MaxPool2d(2), unit(16, 32), inner, nn.ConvTranspose2d(64, 16, 2, stride=2))
    return nn.Sequential(unit(3, 16), outer, unit(32, 16), nn.Conv2d(16, 5, 1))


def group_normalized():
    norms = (
        nn.GroupNorm(3, 18),
        nn.InstanceNorm2d(18, affine=True),
        nn.GroupNorm(1, 18, affine=False),
    )
    for norm in norms[:2]:
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.normal_(norm.bias)
    blocks = (nn.Sequential(norm, nn.SiLU(), nn.Conv2d(18, 18, 3)) for norm in norms)
    return nn.Sequential(SplitSum(nn.Conv2d(3, 54, 3)), *blocks)


class SplitSum(nn.Sequential):
    def forward(self, x):
        return super().forward(x).unflatten(1, (3, -1)).sum(1)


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
    "windowed": (Windowed, _IMAGES),
    "group_normalized": (group_normalized, _IMAGES),
    "one_dimensional": (one_dimensional, (3, 2, 400)),
}
