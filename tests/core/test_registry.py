"""A missing, broken, duplicate or misdeclared plugin gives a clear error and harms no other."""

import functools
import sys

import importlib_metadata
import pytest
import torch

import qcore
from support.checks import assert_int8
from support.models import mlp
from support.plugins import install_plugin

HOOKS = {
    "qcore_backend_config()": "plugins.BackendConfig(ops={'linear'}, dynamic_ops={'linear'})",
    "qcore_fusion_patterns()": "['linear+relu']",
    "qcore_module_mappings()": "{'linear': lambda layer: layer}",
}
CONFIG, PATTERNS, MAPPINGS = HOOKS


def source(changes=()):
    """A working plugin, with some hooks changed. None removes one."""
    hooks = (HOOKS | dict(changes)).items()
    return "from qcore import plugins\n" + "".join(
        f"@plugins.hookimpl\ndef {hook}: return {answer}\n" for hook, answer in hooks if answer
    )


@pytest.fixture
def install(tmp_path, monkeypatch):
    return functools.partial(install_plugin, tmp_path, monkeypatch)


def quantize(backend):
    return qcore.quantize(mlp(), backend, example_inputs=torch.ones(2, 128))


def assert_refused_alone(name, message):
    with pytest.raises(qcore.QcoreError, match=message) as refusal:
        quantize(name)
    statuses = qcore.backends()
    assert statuses[name].reason == str(refusal.value)
    assert statuses["reference"].usable
    assert qcore.report(quantize(None)).backend != name


def test_working_plugin_is_found(install):
    install("mine", source())
    assert qcore.backends()["mine"].usable
    assert_int8(quantize("mine"))


def test_missing_plugin_is_refused_with_the_installed_ones():
    with pytest.raises(qcore.QcoreError, match=r"'absent' is not installed.*reference"):
        quantize("absent")


@pytest.mark.parametrize(
    ("text", "message"),
    [("import absent_library", "No module named 'absent_library'"), ("def", "SyntaxError")],
)
def test_plugin_that_fails_to_import(install, text, message):
    install("mine", text)
    assert_refused_alone("mine", f"'mine' is broken.*{message}")


def test_name_that_two_plugins_declare(install):
    first, second = sorted(install("mine", source()) for _ in range(2))
    assert_refused_alone("mine", f"declared by both {first} and {second}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({CONFIG: "1 / 0"}, "ZeroDivisionError"),
        ({CONFIG: "{}"}, "must return a BackendConfig"),
        ({CONFIG: "plugins.BackendConfig(ops={'linaer'})"}, "unknown ops: linaer"),
        ({CONFIG: "plugins.BackendConfig(ops={'linear'}, weight_max=128)"}, "weight_max"),
        ({CONFIG: "plugins.BackendConfig(unusable='no such CPU')"}, "cannot run here: no such CPU"),
        ({PATTERNS: None}, "lacks the hook qcore_fusion_patterns"),
        ({PATTERNS: "['linear+softmax']"}, r"a pattern must be.*linear\+softmax"),
        ({PATTERNS: "['conv2d+relu']"}, r"a pattern must be.*conv2d\+relu"),
        ({MAPPINGS: "{}"}, "maps no module to: linear"),
        ({MAPPINGS: "{'linear': id, 'conv2d': id}"}, "does not declare: conv2d"),
        ({"qcore_lowre(model)": "model"}, "unknown hook 'qcore_lowre'"),
        ({"qcore_lower(graph)": "graph"}, "graph"),
    ],
)
def test_misdeclared_plugin(install, changes, message):
    install("mine", source(changes))
    assert_refused_alone("mine", f"(?s)'mine'.*{message}")


def test_only_the_requested_plugin_is_imported(install):
    mine, other = install("mine", source()), install("other", source())
    quantize("mine")
    assert mine in sys.modules
    assert other not in sys.modules


def test_hooks_of_one_plugin_never_reach_another(install):
    install("mine", source({PATTERNS: "[]"}))
    install("other", source({"qcore_lower(model)": "1 / 0"}))
    assert qcore.backends()["other"].usable
    assert "linear+relu" not in str(qcore.report(quantize("mine")))


def test_highest_priority_is_the_default(install):
    install("mine", source({CONFIG: "plugins.BackendConfig(ops={'linear'}, priority=1000)"}))
    assert qcore.report(quantize(None)).backend == "mine"


def test_no_default_among_backends_that_must_be_named(monkeypatch):
    reference = importlib_metadata.entry_points(group="qcore.backends", name="reference")
    monkeypatch.setattr(importlib_metadata, "entry_points", lambda group: reference)
    with pytest.raises(qcore.QcoreError, match="No installed backend is meant for general use"):
        quantize(None)
