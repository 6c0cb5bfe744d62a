"""`backend="reference"`: the reference model as it is. Slow, and the same on every machine."""

from torch import nn

from qcore import plugins

_OPS = plugins.LAYERS | plugins.OPERATIONS


@plugins.hookimpl
def qcore_backend_config() -> plugins.BackendConfig:
    return plugins.BackendConfig(ops=_OPS, dynamic_ops=plugins.LAYERS, per_channel_ops=_OPS)


@plugins.hookimpl
def qcore_fusion_patterns() -> list[str]:
    heads = plugins.LAYERS | {"add", "mul", "batch_norm"}
    return [f"{head}+{activation}" for head in heads for activation in plugins.ACTIVATIONS]


@plugins.hookimpl
def qcore_module_mappings() -> dict[str, plugins.ModuleBuilder]:
    return dict.fromkeys(_OPS, _unchanged)


def _unchanged(reference: nn.Module) -> nn.Module:
    return reference
