"""Calibrate the captured parts of a model, in one pass over the data."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from qcore._calibrate.batches import blaming
from qcore._calibrate.observer import Observer
from qcore._calibrate.statistics import Statistics
from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._errors import NotCapturableError
from qcore._ir.graph import Node


def calibrate(
    scratch: nn.Module, parts: Mapping[str, Captured], calls: Iterable[Call]
) -> dict[Node, Statistics]:
    """Give the graphs' nodes their ranges. `scratch` is a copy of the model that is used up."""
    observers = [_watch(scratch.get_submodule(path), part) for path, part in parts.items()]
    for index, call in enumerate(calls):
        with blaming(f"calibration batch {index}"):
            call.copy().run(scratch)
    for observer in observers:
        observer.write_ranges()
    return {node: found for observer in observers for node, found in observer.statistics.items()}


def _watch(module: nn.Module, part: Captured) -> Observer:
    observer, python = Observer(part.graph), module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        try:
            inputs = part.signature.match(Call(args, kwargs))
        except NotCapturableError:
            return python(*args, **kwargs)
        return part.result_of(observer(*inputs))

    module.forward = forward
    return observer
