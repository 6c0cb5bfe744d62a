"""int8 quantization of PyTorch models for the CPU, in one call."""

from qcore import plugins
from qcore._accuracy.damage import Damage
from qcore._errors import QcoreError
from qcore._files.loading import load
from qcore._files.saving import save
from qcore._onnx.export import export_onnx
from qcore._quantize import quantize
from qcore._registry import BackendStatus, backends
from qcore._report.build import report
from qcore._report.records import LayerReport, Report
from qcore._runtime.model import QuantizedModel

__all__ = [
    "BackendStatus",
    "Damage",
    "LayerReport",
    "QcoreError",
    "QuantizedModel",
    "Report",
    "backends",
    "export_onnx",
    "load",
    "plugins",
    "quantize",
    "report",
    "save",
]
