"""The hooks of the fbgemm backend."""

from torch import fx, nn

from qcore import plugins, torch_engines
from qcore_fbgemm import residuals
from qcore_fbgemm.engine import Fbgemm

_ENGINE = Fbgemm()
_OPS = plugins.LAYERS | plugins.OPERATIONS


@plugins.hookimpl
def qcore_backend_config() -> plugins.BackendConfig:
    if reason := _ENGINE.unusable():
        return plugins.BackendConfig(unusable=reason)
    return plugins.BackendConfig(
        ops=_OPS,
        dynamic_ops=plugins.LAYERS,
        per_channel_ops=_OPS,
        weight_max=_ENGINE.weight_max,
        priority=20,
    )


@plugins.hookimpl
def qcore_fusion_patterns() -> list[str]:
    layers = [f"{layer}+{clamp}" for layer in plugins.LAYERS for clamp in ("relu", "relu6")]
    return [*layers, "add+relu", "mul+relu"]


@plugins.hookimpl
def qcore_module_mappings() -> dict[str, plugins.ModuleBuilder]:
    return torch_engines.module_mappings(_ENGINE)


@plugins.hookimpl
def qcore_lower(model: fx.GraphModule) -> nn.Module:
    residuals.simplify_adds(model, qcore_module_mappings())
    return torch_engines.call_directly(torch_engines.keep_quint8(model))
