"""What is particular to QNNPACK."""

from typing import Any

import torch

from qcore import plugins, torch_engines


class Qnnpack(torch_engines.Engine):
    name = "qnnpack"

    def multiply(self, rows: torch.Tensor, packed: Any) -> torch.Tensor:
        # The only operator with a float result rounds its input by the range that it finds
        # there. One more row, of 255s, makes that rounding change nothing.
        pinned = torch.empty(len(rows) + 1, rows.shape[1], dtype=torch.float32)
        pinned[:-1], pinned[-1] = rows, 255
        return torch_engines.quantized_operator("linear_dynamic")(pinned, packed)[:-1]

    def adapt_depthwise(self, layer: plugins.Layer) -> plugins.Layer:
        outputs, _, *kernel = layer.weight.shape
        if kernel not in ([3, 3], [5, 5]) or outputs != layer.in_channels:
            raise plugins.UnsupportedError(
                "float is faster: QNNPACK's depthwise kernels are 3x3 and 5x5, one per channel"
            )
        return layer
