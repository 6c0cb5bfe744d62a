"""Layers on oneDNN, through `torch.ops.onednn`."""

import functools
import platform

import torch
from torch import nn

from qcore.plugins import Geometry, Layer, along

_NO_POST_OP = ("none", (), "")
# Below this, leaving and re-entering a native program costs more than AMX can gain.
_AMX_MULTIPLY_ADDS = 2**30


def covers(layer: Layer) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available() and not layer.geometry.transposed


def is_faster(layer: Layer) -> bool:
    """Whether oneDNN should take the layer although our kernels could. They do not use AMX."""
    has_amx = torch.cpu.get_capabilities().get("amx_int8", False)
    is_large = layer.multiply_adds >= _AMX_MULTIPLY_ADDS and layer.geometry.groups == 1
    return bool(has_amx and is_large and covers(layer))


class OneDnnLayer(nn.Module):
    """oneDNN gives the integer sums. Scales and the epilogue are applied to its float output."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer

    @functools.cached_property
    def _products(self) -> list["_Product"]:
        """Packed on first use, since a native program usually runs in this module's place."""
        weight, geometry = self.layer.weight, self.layer.geometry
        if not _saturates():
            return [_Product(weight, geometry)]
        half = weight.div(2, rounding_mode="trunc")
        return [_Product(half, geometry), _Product(weight - half, geometry)]

    def forward(self, x: torch.Tensor, *operands: torch.Tensor) -> torch.Tensor:
        return self.layer.run(self._sums, x, *operands)

    def _sums(self, x: torch.Tensor, zero_point: torch.Tensor) -> torch.Tensor:
        layer, geometry = self.layer, self.layer.geometry
        if 0 in x.shape or not _fits_kernel(x, layer):
            return layer.sums(x, zero_point)  # oneDNN does not check. This raises torch's error.
        # oneDNN takes one zero point per call, so ours go into the padding and a correction.
        if any(geometry.padding):
            sizes = [
                size + 2 * pad for size, pad in zip(x.shape[2:], geometry.padding, strict=True)
            ]
            padded = zero_point.to(torch.uint8).expand(*x.shape[:2], *sizes).clone()
            inner = [slice(pad, -pad or None) for pad in geometry.padding]
            padded[(..., *inner)] = x
            x = padded
        sums = functools.reduce(torch.Tensor.add_, (product(x) for product in self._products))
        if zero_point.dim() and zero_point.shape[layer.axis] > 1:
            channels = zero_point.movedim(layer.axis, 0).unflatten(0, (geometry.groups, -1))[:, 0]
            repeats = len(layer.weight) // geometry.groups
            zero_point = channels.repeat_interleave(repeats, 0).movedim(0, layer.axis)
        return sums.sub_(zero_point * along(self._weight_sums, layer.axis, x.dim()))

    @functools.cached_property
    def _weight_sums(self) -> torch.Tensor:
        return self.layer.weight.flatten(1).sum(1).float()


class _Product:
    """The sums of uint8 inputs times int8 weights, as float32, without padding."""

    def __init__(self, weight: torch.Tensor, geometry: Geometry) -> None:
        self._scales = torch.ones(len(weight)), torch.zeros(len(weight), dtype=torch.int64)
        self._options = (
            geometry.stride,
            [0] * len(geometry.stride),
            geometry.dilation,
            geometry.groups,
        )
        self._is_linear = weight.dim() == 2
        if self._is_linear:
            self._packed = torch.ops.onednn.qlinear_prepack(weight, None)
        else:
            self._packed = torch.ops.onednn.qconv_prepack(
                weight, self._scales[0], 1.0, 0, *self._options, None
            )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        operands = 1.0, 0, self._packed, *self._scales, None
        output = 1.0, 0, torch.float32, *_NO_POST_OP
        result: torch.Tensor
        if self._is_linear:
            rows = x.reshape(-1, x.shape[-1]).contiguous()
            result = torch.ops.onednn.qlinear_pointwise(rows, *operands, *output)
            return result.reshape(*x.shape[:-1], -1)
        result = torch.ops.onednn.qconv_pointwise(x, *operands, *self._options, *output)
        return result


def _fits_kernel(x: torch.Tensor, layer: Layer) -> bool:
    geometry = layer.geometry
    axes = zip(
        x.shape[2:], layer.weight.shape[2:], geometry.padding, geometry.dilation, strict=False
    )
    fits = all(size + 2 * pad > (kernel - 1) * step for size, kernel, pad, step in axes)
    return (
        fits and x.dtype == torch.uint8 and (layer.op == "linear" or x.dim() == layer.weight.dim())
    )


@functools.cache
def _saturates() -> bool:
    """Without VNNI, oneDNN adds pairs of products in 16 bits. Half the weights then fit."""
    weight = torch.full((32, 32, 1, 1), 127, dtype=torch.int8)
    x = torch.full((1, 32, 8, 8), 255, dtype=torch.uint8)
    conv = _Product(weight, Geometry((1, 1), (0, 0), (1, 1)))(x)
    linear = _Product(weight.flatten(1), Geometry())(x.view(-1, 32))
    has_vnni = torch.cpu.get_capabilities().get("avx512_vnni", False)
    return not has_vnni or any((sums != 32 * 127 * 255).any() for sums in (conv, linear))
