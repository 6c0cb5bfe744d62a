"""Turn a copy of the user's module tree into the second tier."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import nn

from qcore._ir.layers import swap_channels
from qcore._registry import Backend
from qcore._runtime.parameter import Int8Parameter
from qcore._weights.quantized import QuantizedWeight, is_worth_a_table

_CONVOLUTIONS = nn.modules.conv._ConvNd


def weight_slots(tree: nn.Module) -> Iterator[tuple[str, nn.Module, str, torch.Tensor]]:
    """Each matrix or filter among the parameters: its module's path, the module, name, value."""
    for path, module in tree.named_modules():
        for name, value in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if value.dim() > 1 and value.is_floating_point() and value.numel():
                yield path, module, name, value


def layer_op(module: nn.Module, name: str) -> str | None:
    """The op that a standard module applies its parameter `name` with."""
    if isinstance(module, _CONVOLUTIONS) and name == "weight":
        return f"conv{'_transpose' * module.transposed}{len(module.kernel_size)}d"
    if isinstance(module, nn.Embedding | nn.EmbeddingBag) and name == "weight":
        return "embedding"
    if isinstance(module, nn.LSTM | nn.GRU):
        return module.mode.lower()
    is_projection = isinstance(module, nn.MultiheadAttention) and name.endswith("proj_weight")
    return (
        "linear" if is_projection or (isinstance(module, nn.Linear) and name == "weight") else None
    )


def table_obstacle(module: nn.Module) -> str | None:
    """Why an embedding stays in float."""
    if not isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return None
    if module.max_norm is not None:
        return "max_norm rewrites its rows"
    return None if is_worth_a_table(module.weight.shape) else "its rows are short"


def quantize_tree(
    tree: nn.Module,
    find: Callable[[torch.Tensor], Mapping[int, QuantizedWeight]],
    keep_float: frozenset[str],
    backend: Backend,
) -> None:
    """Replace float weights by the graphs' int8 ones, and round those that no graph uses."""
    slots = [
        slot
        for slot in weight_slots(tree)
        if slot[0] not in keep_float and not table_obstacle(slot[1])
    ]
    replacements: dict[torch.Tensor, Int8Parameter] = {}
    for _, module, name, value in slots:
        swapped = module.groups if isinstance(module, _CONVOLUTIONS) and module.transposed else 0
        forms = find(value)
        swapped = swapped if swapped in forms else next(iter(forms), swapped)
        weight = forms.get(swapped)
        if not weight and value.dim() == 2 and (weight := find(value.t()).get(0)):
            swapped = 1
        if not weight and value not in replacements and layer_op(module, name):
            weight = QuantizedWeight.of(swap_channels(value, swapped) if swapped else value)
        if weight:
            replacements[value] = Int8Parameter(weight, swapped, value.dtype, backend)
    for _, module, name, value in slots:
        if value in replacements:
            module._parameters[name] = replacements[value]  # type: ignore[assignment]
    for module in tree.modules():
        if isinstance(module, nn.RNNBase):
            module._init_flat_weights()  # Or it would hold on to the float ones.
