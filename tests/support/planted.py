"""A model with one layer that int8 harms, though too little for the outputs to collapse."""

import torch
from torch import nn


class Planted(nn.Module):
    """`harmful` subtracts a carrier from its input, which takes up most of the input's 8 bits."""

    def __init__(self):
        super().__init__()
        self.before = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
        self.harmful = nn.Linear(128, 64, bias=False)
        self.harmful.weight.data = torch.cat([torch.eye(64), -torch.eye(64)], dim=1)
        self.after = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 16))
        self.eval()

    def forward(self, x):
        carrier = 15 * torch.sin(x)
        return self.after(self.harmful(torch.cat([carrier + self.before(x), carrier], dim=-1)))


class PlantedInPython(Planted):
    """The same, behind a recurrent layer, so that no one graph stands for it."""

    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(64, 64)
        self.eval()

    def forward(self, x):
        return super().forward(x + self.recurrent(x)[0])
