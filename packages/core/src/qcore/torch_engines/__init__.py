"""A toolkit for backends on torch's own quantized operators, which FBGEMM and QNNPACK share.

This is the one place with torch's deprecated quantized dtypes. It uses only what
`qcore.plugins` offers, and nothing else in core imports it.
"""

from qcore.torch_engines._engine import Engine, quantized_operator
from qcore.torch_engines._lowering import call_directly, keep_quint8
from qcore.torch_engines._mappings import module_mappings

__all__ = ["Engine", "call_directly", "keep_quint8", "module_mappings", "quantized_operator"]
