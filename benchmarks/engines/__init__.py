"""The table of engines. An engine's module is imported only in the process that runs it."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from typing import Any

from benchmarks.case import Case, Outline

Runner = Callable[..., Any]


class Role(StrEnum):
    BASELINE = "baseline"
    SUBJECT = "subject"
    PEER = "peer"


@dataclass(frozen=True)
class Prepared:
    """A model made ready for an engine: what each engine module's `prepare` returns."""

    load: Callable[[], Runner]
    """Gives a function from the model's inputs to its output, which has seen no input yet."""
    from_numpy: Callable[[Any], Any]
    """Converts an input to the type that the function takes, outside the timed part."""
    quantize_seconds: float | None = None
    int8_share: float | None = None


@dataclass(frozen=True)
class Engine:
    name: str
    role: Role
    module: str
    options: Mapping[str, Any] = field(default_factory=dict)
    obeys_isa_cap: bool = True

    @property
    def label(self) -> str:
        return f"{self.name}-dynamic" if self.options.get("dynamic") else self.name

    def suits(self, outline: Outline) -> bool:
        """The peers' run-time scales are for transformers and recurrent networks alone."""
        return outline.is_sequence_model or not self.options.get("dynamic")

    def prepare(self, case: Case) -> Prepared:
        module = import_module(f"{__name__}.{self.module}")
        prepared: Prepared = module.prepare(case, **self.options)
        return prepared


def _qcore(name: str, backend: str) -> list[Engine]:
    return [
        Engine(name + suffix, Role.SUBJECT, "qcore", {"backend": backend, "data_free": data_free})
        for suffix, data_free in (("", False), ("-data-free", True))
    ]


def _torch_ao(name: str, backend: str) -> list[Engine]:
    return [
        Engine(name, Role.PEER, "torch_ao", {"backend": backend, "dynamic": dynamic})
        for dynamic in (False, True)
    ]


_ENGINES = [
    Engine("float", Role.BASELINE, "eager"),
    *_qcore("qcore", "onednn"),
    *_qcore("qcore-fbgemm", "fbgemm"),
    *_qcore("qcore-qnnpack", "qnnpack"),
    *_torch_ao("fx", "x86"),
    *_torch_ao("fx-fbgemm", "fbgemm"),
    *_torch_ao("fx-qnnpack", "qnnpack"),
    Engine("pt2e", Role.PEER, "pt2e"),
    Engine("onnxruntime", Role.PEER, "onnxruntime", {"dynamic": False}, obeys_isa_cap=False),
    Engine("onnxruntime", Role.PEER, "onnxruntime", {"dynamic": True}, obeys_isa_cap=False),
    Engine("openvino", Role.PEER, "openvino"),
]

NAMES = list(dict.fromkeys(engine.name for engine in _ENGINES))
DEFAULT = "float,qcore,qcore-data-free,fx,pt2e,onnxruntime,openvino"


def select(names: str) -> list[Engine]:
    """The engines in a comma-separated list."""
    wanted = set(names.split(","))
    if unknown := wanted.difference(NAMES):
        raise ArgumentTypeError(f"no engine {min(unknown)!r}; choose from {', '.join(NAMES)}")
    return [engine for engine in _ENGINES if engine.name in wanted]
