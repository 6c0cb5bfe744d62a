import pytest

from qcore_onednn import _native
from qcore_onednn.native import plan
from qcore_onednn.native.kernels import winograd


@pytest.fixture(params=[kernels.name for kernels in _native.supported_kernels()])
def isa(request, monkeypatch):
    """Each path that this machine has, with even the smallest steps shared among threads."""
    monkeypatch.setenv("QCORE_MAX_ISA", request.param)
    monkeypatch.setattr(plan, "_CYCLES_PER_TASK", 1)
    return request.param


@pytest.fixture
def always_winograd(monkeypatch):
    """For every layer that it covers, however small."""
    monkeypatch.setattr(winograd, "_WORTHWHILE_RATIO", float("inf"))
