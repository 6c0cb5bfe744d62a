"""Small models and data."""

import operator
from collections import OrderedDict

import torch
from torch import nn


def batches(*shape, count=8):
    return [torch.randn(shape) for _ in range(count)]


def conv(inputs=32, outputs=32, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


def trained(norm):
    """Give a batch norm statistics uneven enough that a wrong fold shows."""
    norm.running_mean.uniform_(-0.5, 0.5)
    norm.running_var.uniform_(0.4, 2.0)
    if norm.affine:
        norm.weight.uniform_(0.7, 1.4)
        norm.bias.uniform_(-0.3, 0.3)
    return norm


def chain(**layers):
    return nn.Sequential(OrderedDict(layers)).eval()


def mlp():
    return chain(first=nn.Linear(128, 128), act=nn.ReLU(), last=nn.Linear(128, 64))


def convnet():
    return chain(first=conv(), norm=trained(nn.BatchNorm2d(32)), act=nn.ReLU(), last=conv())


class Residual(nn.Module):
    def __init__(self, add=operator.add, relu=True):
        super().__init__()
        self.stem, self.body, self.head = conv(), conv(), conv()
        self.add = add
        self.act = nn.ReLU() if relu else nn.Identity()

    def forward(self, x):
        skip = torch.relu(self.stem(x))
        return self.head(self.act(self.add(self.body(skip), skip)))
