"""Our backends and the example pass the conformance suite, and faulty backends do not."""

import subprocess
import sys
import textwrap

import pytest
from torch import nn

import qcore
import qcore_example
from qcore import testing
from support.checks import assert_tracks
from support.models import batches, chain
from support.plugins import install_plugin

FAULTY_BACKEND = """
import torch
from qcore import plugins
from qcore_example import IntegerLinear

class Linear(IntegerLinear):
{methods}

@plugins.hookimpl
def qcore_backend_config():
    return plugins.BackendConfig(ops={{"linear"}}, dynamic_ops={{"linear"}})

@plugins.hookimpl
def qcore_fusion_patterns():
    return ["linear+relu"]

@plugins.hookimpl
def qcore_module_mappings():
    return {{"linear": Linear}}

@plugins.hookimpl
def qcore_lower(model):
    return {lowered}
"""
FORGETS_THE_ZERO_POINT = """
def sums(self, x, zero_point):
    return x.int() @ self.weight
"""
SATURATES = """
def sums(self, x, zero_point):
    pairs = (x.int()[:, :, None] * self.weight).unflatten(1, (-1, 2)).sum(2)
    return pairs.clamp(-32768, 32767).sum(1) - zero_point * self.weight.sum(0)
"""
RUNS_THE_REFERENCE = """
def forward(self, x):
    return self.layer(x)
"""
HIDES_NAN = """
def forward(self, x):
    return super().forward(x.nan_to_num())
"""
REUSES_ITS_OUTPUT = """
def forward(self, x):
    y = super().forward(x)
    return vars(self).setdefault(str(y.shape), y).copy_(y)
"""


def run_command(*arguments):
    command = [sys.executable, "-m", "qcore.testing", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_backend_conforms(backend):
    outcomes = list(testing.run(backend))
    assert [str(each) for each in outcomes if each.status == "failed"] == []
    passed = {each.case for each in outcomes if each.status == "passed"}
    assert {"linear/calibrated", "linear/dynamic", "add/calibrated"} <= passed


def test_example_conforms_from_the_command_line():
    done = run_command("example")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed    linear+relu/calibrated" in done.stdout
    assert done.stdout.endswith("0 declined, 0 failed\n")


def test_command_fails_with_the_suite():
    done = run_command("reference", "--only", "linear/dynamic")
    assert done.returncode == 1
    assert done.stdout.endswith("0 passed, 0 declined, 1 failed\n")


def test_choice_of_no_case_is_refused():
    with pytest.raises(qcore.QcoreError, match="no case that matches 'conv2d"):
        testing.run("example", only="conv2d*")


@pytest.mark.parametrize(
    ("methods", "lowered", "mode", "message"),
    [
        (FORGETS_THE_ZERO_POINT, "model", "calibrated", "steps off its reference module"),
        (SATURATES, "model", "calibrated", "steps off"),
        (RUNS_THE_REFERENCE, "model", "calibrated", "reference model's float arithmetic"),
        (HIDES_NAN, "model", "dynamic", "a NaN comes out as a number"),
        (REUSES_ITS_OUTPUT, "model", "dynamic", "changes an earlier result"),
        ("pass", "None", "dynamic", "qcore_lower returns no module"),
        ("pass", "1 / 0", "dynamic", "ZeroDivisionError"),
    ],
    ids=["zero_point", "saturation", "unmapped", "nan", "aliasing", "unlowered", "exception"],
)
def test_fault_is_found(methods, lowered, mode, message, tmp_path, monkeypatch):
    source = FAULTY_BACKEND.format(methods=textwrap.indent(methods, "    "), lowered=lowered)
    install_plugin(tmp_path, monkeypatch, "faulty", source)
    (outcome,) = testing.run("faulty", only=f"linear/{mode}")
    assert outcome.status == "failed"
    assert message in outcome.detail


def test_example_merges_its_lookups(monkeypatch):
    model = chain(first=nn.Linear(32, 32), a=nn.Tanh(), b=nn.SiLU(), last=nn.Linear(32, 32))
    data = batches(16, 32)
    q, lookups = qcore.quantize(model, "example", calibration=data), []
    forward = qcore_example.Lookup.forward
    monkeypatch.setattr(
        qcore_example.Lookup, "forward", lambda self, x: lookups.append(self) or forward(self, x)
    )
    assert_tracks(q(data[0]), model(data[0]))
    assert len(lookups) == 1
