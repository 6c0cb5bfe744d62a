"""The hooks of the qnnpack backend."""

from torch import fx, nn

from qcore import plugins, torch_engines
from qcore_qnnpack import threads
from qcore_qnnpack.engine import Qnnpack

_ENGINE = Qnnpack()
_OPS = plugins.LAYERS | plugins.OPERATIONS


@plugins.hookimpl
def qcore_backend_config() -> plugins.BackendConfig:
    if reason := _ENGINE.unusable():
        return plugins.BackendConfig(unusable=reason)
    return plugins.BackendConfig(
        ops=_OPS,
        dynamic_ops=plugins.LAYERS,
        per_channel_ops=_OPS,
        priority=10,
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
    return threads.leave_cores_to_qnnpack(torch_engines.keep_quint8(model))
