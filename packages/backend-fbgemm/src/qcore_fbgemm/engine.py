"""What is particular to FBGEMM."""

import functools
from typing import Any

import torch

from qcore import plugins, torch_engines
from qcore_fbgemm import saturation

_FLOAT_OUTPUT_LINEAR = "linear_with_input_q_dq_qweight_dq_output_fp32"


class Fbgemm(torch_engines.Engine):
    name = "fbgemm"

    @functools.cached_property
    def weight_max(self) -> int:
        """Found by trial, since FBGEMM decides for itself whether it uses VNNI."""
        weight = torch.full((32, 32), 127, dtype=torch.int8)
        sums = self.multiply(torch.full((32, 32), 255, dtype=torch.uint8), self.pack(weight))
        return 127 if (sums == 32 * 127 * 255).all() else saturation.PAIR_MAX // 2

    def multiply(self, rows: torch.Tensor, packed: Any) -> torch.Tensor:
        return torch_engines.quantized_operator(_FLOAT_OUTPUT_LINEAR)(rows.float(), 1.0, 0, packed)

    def adapt_depthwise(self, layer: plugins.Layer) -> plugins.Layer:
        if not _has_depthwise_kernel(layer):
            raise plugins.UnsupportedError(
                "float is faster: FBGEMM's depthwise kernels take channels in eights, a square "
                "of 3, 5 or 7 with 'same' padding, stride 1 or 2 and no dilation"
            )
        # These kernels never use VNNI.
        return saturation.with_safe_pairs(layer)


def _has_depthwise_kernel(layer: plugins.Layer) -> bool:
    """Other shapes run as one tiny matrix product per channel."""
    geometry, (outputs, _, size, *other_sizes) = layer.geometry, layer.weight.shape
    return (
        layer.in_channels % 8 == 0
        and outputs // layer.in_channels <= 2
        and size in (3, 5, 7)
        and set(other_sizes) == {size}
        and set(geometry.padding) == {size // 2}
        and set(geometry.stride) in ({1}, {2})
        and set(geometry.dilation) == {1}
    )
