"""Choose the module that runs each reference module."""

import functools

from torch import nn

from qcore import plugins
from qcore.torch_engines._engine import Engine
from qcore.torch_engines._integer_layers import IntegerConvolution, IntegerLinear
from qcore.torch_engines._lowering import OnUint8
from qcore.torch_engines._operations import QuantizeStep, build_operation
from qcore.torch_engines._product_layers import DynamicLayer, FloatOutputLayer
from qcore.torch_engines._transposed import TransposedConvolution


def module_mappings(engine: Engine) -> dict[str, plugins.ModuleBuilder]:
    """A builder for every layer and operation, and for quantize steps.

    They need `activation_max` at 255, and patterns in which only clamps such as relu follow.
    """

    def map_layer(layer: plugins.Layer) -> nn.Module:
        return OnUint8(_build_layer(engine, layer), [layer.input])

    def map_operation(operation: plugins.Operation) -> nn.Module:
        return OnUint8(build_operation(operation), operation.inputs)

    def map_quantize(step: plugins.Quantize) -> nn.Module:
        return OnUint8(QuantizeStep(step), [None])

    return {
        **dict.fromkeys(plugins.LAYERS, map_layer),
        **dict.fromkeys(plugins.OPERATIONS, map_operation),
        "quantize": map_quantize,
    }


def _build_layer(engine: Engine, layer: plugins.Layer) -> nn.Module:
    if layer.geometry.transposed:
        return TransposedConvolution(layer, functools.partial(_build_layer, engine))
    if 1 < layer.geometry.groups == layer.in_channels:
        if layer.input is None:
            raise plugins.UnsupportedError(
                f"{engine.name} has no depthwise convolution without calibration"
            )
        return IntegerConvolution(engine, engine.adapt_depthwise(layer))
    if layer.input is None:
        return DynamicLayer(engine, layer)
    is_one_product = layer.granularity == "row" and layer.geometry.groups == 1
    if layer.epilogue.output is None and is_one_product:
        return FloatOutputLayer(engine, layer)
    return (IntegerLinear if layer.op == "linear" else IntegerConvolution)(engine, layer)
