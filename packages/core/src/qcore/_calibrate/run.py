"""Calibrate the captured parts of a model, in one pass over the data."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import nn

from qcore._calibrate.batches import blaming
from qcore._calibrate.observer import Observer
from qcore._capture.calls import Call
from qcore._capture.captured import Captured
from qcore._errors import NotCapturableError


def calibrate(
    scratch: nn.Module, parts: Mapping[str, Captured], calls: Iterable[Call]
) -> dict[str, Observer]:
    """Give the graphs' nodes their ranges. `scratch` is a copy of the model that is used up."""
    observers = {path: Observer(part.graph) for path, part in parts.items()}
    for path, part in parts.items():
        reroute(scratch.get_submodule(path), part, observers[path])
    for index, call in enumerate(calls):
        with blaming(f"calibration batch {index}"):
            call.copy().run(scratch)
    for observer in observers.values():
        observer.write_ranges()
    return observers


def reroute(module: nn.Module, part: Captured, run: Callable[..., Iterable[Any]]) -> None:
    """Let `run` take the graph's place in those calls of the module that the graph serves."""
    python = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        try:
            inputs = part.signature.match(Call(args, kwargs))
        except NotCapturableError:
            return python(*args, **kwargs)
        return part.result_of(run(*inputs))

    module.forward = forward
