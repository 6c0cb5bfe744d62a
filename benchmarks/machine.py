"""The CPU, and the environment variables that hold every engine to the same part of it."""

import os
import platform
import re
from pathlib import Path

_TORCH_AT_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}

# OpenVINO's kernels are oneDNN's and obey its variable. FBGEMM has no AVX-VNNI path.
ISA_CAPS = {
    "avx2": {
        "QCORE_MAX_ISA": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        **_TORCH_AT_AVX2,
    },
    "avx_vnni": {
        "QCORE_MAX_ISA": "avx_vnni",
        "ONEDNN_MAX_CPU_ISA": "AVX2_VNNI",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2_E1",
        **_TORCH_AT_AVX2,
    },
}

_NO_TELEMETRY = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def configure_workers(isa: str | None) -> None:
    """Set what the libraries read at import, for the processes started from here on."""
    os.environ.update(_NO_TELEMETRY)
    if isa:
        os.environ.update(ISA_CAPS[isa])


def cpu_name() -> str:
    """The processor's name, with its family and model: virtual machines often hide the rest."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    if not fields.keys() >= {"model name", "cpu family", "model"}:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def peak_per_core() -> float | None:
    """Int8 multiply-adds a second on one core, if the backend that measures it is installed."""
    try:
        from qcore_onednn import peak_multiply_adds
    except ImportError:
        return None
    return float(peak_multiply_adds())
