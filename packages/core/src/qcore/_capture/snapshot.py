"""Copies of the user's model, which itself is never changed."""

import copy

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from qcore._errors import QcoreError


def snapshot(model: nn.Module, any_device: bool = False) -> nn.Module:
    """An independent copy in eval mode, whose parametrized weights are plain ones."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise QcoreError(f"{name} is not initialized. Call the model once, then quantize it.")
        if not (tensor.is_cpu or any_device):
            raise QcoreError(f"{name} is on {tensor.device}. Pass model.cpu().")
    # deepcopy refuses tensors that autograd computed, such as those that weight_norm caches.
    memo = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in (*vars(module).values(), *module.buffers(recurse=False))
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        tree = copy.deepcopy(model, memo)
    except Exception as error:
        raise QcoreError(
            f"The model cannot be copied ({error}), and qcore never changes the original. "
            "Remove the attribute that copy.deepcopy rejects."
        ) from error
    tree.eval()
    for module in list(tree.modules()):
        _bake_weights(module)
    return tree.requires_grad_(False)


def scratch_copy(tree: nn.Module) -> nn.Module:
    """A copy that shares the parameters, for trial runs that may change buffers and attributes."""
    return copy.deepcopy(tree, {id(each): each for each in tree.parameters()})


def _bake_weights(module: nn.Module) -> None:
    if parametrize.is_parametrized(module):
        # remove_parametrizations would edit a class that the original model shares.
        weights = {name: getattr(module, name).detach() for name in module.parametrizations}  # type: ignore[union-attr]
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, weight in weights.items():
            module.register_parameter(name, nn.Parameter(weight))
    for key, hook in list(module._forward_pre_hooks.items()):
        if isinstance(hook, WeightNorm | SpectralNorm | prune.BasePruningMethod):
            hook.remove(module)
            del module._forward_pre_hooks[key]
