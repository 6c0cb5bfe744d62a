"""The pages for plugin authors cover the whole plugin API, and quote the example as it is."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

from qcore import plugins
from qcore.plugins import _hookspecs

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs/hooks.md").read_text()
TUTORIAL = (ROOT / "docs/writing-a-backend.md").read_text()
EXAMPLE = (ROOT / "examples/backend-plugin/src/qcore_example/__init__.py").read_text()
HOOKS = {name: spec for name, spec in vars(_hookspecs).items() if name.startswith("qcore_")}


@pytest.mark.parametrize("hook", HOOKS)
def test_hook_is_documented(hook):
    parameters = ", ".join(inspect.signature(HOOKS[hook]).parameters)
    assert f"### `{hook}({parameters})`" in REFERENCE
    assert f"def {hook}(" in TUTORIAL


def test_every_public_name_field_and_op_is_documented():
    classes = filter(dataclasses.is_dataclass, (getattr(plugins, name) for name in plugins.__all__))
    fields = {field.name for cls in classes for field in dataclasses.fields(cls)}
    documented = set(re.findall(r"[`.](\w+)[`(]", REFERENCE))
    assert {*plugins.__all__, *fields, *plugins.LAYERS, *plugins.OPERATIONS} - documented == set()


def test_tutorial_quotes_the_example():
    walk_through = TUTORIAL.partition("## 6.")[0]
    for snippet in re.findall(r"```python\n(.*?)```", walk_through, re.DOTALL):
        assert " ".join(snippet.split()) in " ".join(EXAMPLE.split())
