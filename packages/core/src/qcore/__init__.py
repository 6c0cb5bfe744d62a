"""int8 quantization of PyTorch models for the CPU, in one call."""

from qcore import plugins
from qcore._errors import QcoreError
from qcore._files.loading import load
from qcore._files.saving import save
from qcore._quantize import quantize
from qcore._registry import BackendStatus, backends
from qcore._report import LayerReport, Report, report
from qcore._runtime.model import QuantizedModel

__all__ = [
    "BackendStatus",
    "LayerReport",
    "QcoreError",
    "QuantizedModel",
    "Report",
    "backends",
    "load",
    "plugins",
    "quantize",
    "report",
    "save",
]
