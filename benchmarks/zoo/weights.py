"""Random weights through which a signal passes much as it does through trained ones."""

import torch
from torch import nn

from benchmarks.workloads.models import Adapter, settle_batch_norms
from benchmarks.zoo.specimen import Inputs, call

_DORMANT_BELOW = 1e-3


@torch.no_grad()
def make_lifelike(model: nn.Module, samples: Inputs) -> nn.Module:
    for name, parameter in model.named_parameters():
        if parameter.abs().max() < _DORMANT_BELOW:
            _wake(name, parameter)
    norms = [each for each in model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        # Centred on the activation's kink, a random network amplifies any error at every layer.
        norm.bias.copy_(norm.weight * torch.empty_like(norm.bias).uniform_(0.5, 1.5))
    settle_batch_norms(_TrainingOnly(model, norms), samples)
    return model.eval()


def _wake(name: str, parameter: nn.Parameter) -> None:
    """Gains and heads that start at zero would hide every fault in the layers before them."""
    if parameter.squeeze().dim() <= 1 and "bias" not in name:
        parameter.uniform_(0.1, 0.3)
    else:
        parameter.normal_(std=0.02)


class _TrainingOnly(Adapter):
    """Only `trained` leave eval mode, since a detector in training asks for targets."""

    def __init__(self, model: nn.Module, trained: list[nn.Module]) -> None:
        super().__init__(model.eval())
        self._trained = trained

    def train(self, mode: bool = True) -> nn.Module:
        for module in self._trained:
            module.train(mode)
        return self

    def forward(self, inputs: Inputs) -> object:
        return call(self.model, inputs)
