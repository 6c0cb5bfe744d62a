"""qcore's onednn backend: compiled fused kernels, and oneDNN for what they do not cover."""

from qcore_onednn.native.isa import instruction_set, peak_multiply_adds
from qcore_onednn.native.profile import StepTime, profile

__all__ = ["StepTime", "instruction_set", "peak_multiply_adds", "profile"]
