"""The hooks of the onednn backend."""

from torch import fx, nn

from qcore import plugins
from qcore_onednn import library, rounding, settings
from qcore_onednn.native import isa, partition
from qcore_onednn.native.kernels import covers_layer

_OPS = plugins.LAYERS | plugins.OPERATIONS


@plugins.hookimpl
def qcore_backend_config() -> plugins.BackendConfig:
    settings.forced_kernels()
    return plugins.BackendConfig(
        ops=_OPS,
        dynamic_ops=plugins.LAYERS,
        per_channel_ops=_OPS,
        # The portable kernels are right everywhere, but an engine made for the CPU is faster.
        priority=1 if isa.instruction_set() == "portable" else 30,
    )


@plugins.hookimpl
def qcore_fusion_patterns() -> list[str]:
    activations, arithmetic = sorted(plugins.ACTIVATIONS), ["add", "mul"]
    pairs = [(first, second) for first in activations for second in arithmetic]
    epilogues = (
        activations + arithmetic + [f"{a}+{b}" for pair in pairs for a, b in (pair, pair[::-1])]
    )
    return [
        *(f"{layer}+{epilogue}" for layer in plugins.LAYERS for epilogue in epilogues),
        *(f"{op}+{activation}" for op in (*arithmetic, "batch_norm") for activation in activations),
    ]


@plugins.hookimpl
def qcore_module_mappings() -> dict[str, plugins.ModuleBuilder]:
    # Outside a native program, an operation's reference module is as fast as oneDNN's.
    return dict.fromkeys(plugins.OPERATIONS, _unchanged) | dict.fromkeys(plugins.LAYERS, _map_layer)


@plugins.hookimpl
def qcore_lower(model: fx.GraphModule) -> nn.Module:
    if settings.forced_kernels() == "library":
        return model
    rounding.fuse_into_layers(model, _map_layer)
    return partition.lower(model)


def _map_layer(layer: plugins.Layer) -> nn.Module:
    if library.covers(layer):
        return library.OneDnnLayer(layer)
    if covers_layer(layer) and settings.forced_kernels() != "library":
        return layer
    raise plugins.UnsupportedError(f"neither our kernels nor oneDNN run this {layer.op} here")


def _unchanged(operation: plugins.Operation) -> nn.Module:
    return operation
