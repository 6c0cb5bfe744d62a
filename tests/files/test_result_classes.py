"""A loaded graph returns the model's own containers where that is safe, and stand-ins elsewhere."""

import pickle
import sys
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest
import torch
from torch import nn

import qcore
from support.files import editing, reloaded

calls = []


class Pair(NamedTuple):
    logits: Any


@dataclass(frozen=True)
class Fields:
    logits: Any

    def __post_init__(self):
        calls.append("__post_init__")


class Watchful(type):
    def __call__(cls, *args, **kwargs):
        calls.append("__call__")
        return super().__call__(*args, **kwargs)


@dataclass
class Output(OrderedDict, metaclass=Watchful):
    """Both a dataclass and a mapping, as the results of transformers are."""

    logits: Any = None
    loss: Any = None

    def __post_init__(self):
        calls.append("__post_init__")
        self["logits"] = self.logits


class EagerPair(Pair):
    def __new__(cls, *args):
        calls.append("__new__")


class EagerMapping(dict):
    def __init__(self, *args):
        calls.append("__init__")


@dataclass
class Finalized:
    logits: Any

    def __del__(self):
        calls.append("__del__")


class Returning(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.layer, self.container = nn.Linear(4, 4), container

    def forward(self, x):
        return self.container(logits=self.layer(x))


def quantized(container):
    return qcore.quantize(Returning(container), "reference", example_inputs=torch.ones(2, 4))


@pytest.mark.parametrize("container", [Pair, Fields, Output, OrderedDict])
def test_imported_container_is_built_without_running_its_code(container, path):
    q, x = quantized(container), torch.randn(2, 4)
    expected, loaded = q(x), pickle.loads(pickle.dumps(reloaded(q, path)))
    calls.clear()
    result = loaded(x)
    assert not calls
    assert type(result) is container
    assert repr(result) == repr(expected)
    if isinstance(expected, dict):
        assert list(result) == list(expected)


@pytest.mark.parametrize(
    ("container", "name"),
    [
        (Pair, f"{__name__}:EagerPair"),
        (OrderedDict, f"{__name__}:EagerMapping"),
        (Fields, f"{__name__}:Finalized"),
        (Fields, f"{__name__}:Returning"),
        (OrderedDict, f"{__name__}:calls.append"),
        (OrderedDict, "builtins:print"),
        (Fields, "colorsys:Unimported"),
    ],
)
def test_any_other_name_gets_a_stand_in(container, name, path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    qcore.save(quantized(container), path)
    with editing(path) as (document, _):
        document["parts"][""]["result"]["value"] = name
    calls.clear()
    result = qcore.load(path)(torch.randn(2, 4))
    assert result.logits is result[0]
    del result
    assert not calls
    assert "colorsys" not in sys.modules
