"""Turn what the user passes as data into calls of the model."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from qcore._capture.calls import Call
from qcore._errors import QcoreError
from qcore._progress import progress


def calibration_calls(model: nn.Module, batches: Iterable[Any]) -> Iterator[Call]:
    """One call per batch. Raises at the first batch that cannot be used, or if there is none."""
    if isinstance(batches, torch.Tensor | Mapping | str) or not _is_iterable(batches):
        raise QcoreError(
            f"calibration must be an iterable of batches, not a {type(batches).__name__}. "
            "For a single batch, pass calibration=[batch]."
        )
    has_data = False
    for index, batch in enumerate(progress(batches, "Calibrating", "batch")):
        call = as_call(model, batch, f"calibration batch {index}")
        require_typical(call, f"calibration batch {index}")
        has_data = True
        yield call
    if not has_data:
        raise QcoreError(
            "calibration has no batches (a generator can be read only once). "
            "Pass some, or leave calibration out to find scales at run time."
        )


def require_typical(call: Call, description: str) -> None:
    """Refuse a batch that nothing can be measured on."""
    tensors = call.tensors()
    if any(map(_is_corrupt, tensors)):
        raise QcoreError(
            f"{description} is not finite: it holds NaN or infinity. Clean or drop that batch."
        )
    if tensors and not any(tensor.numel() for tensor in tensors):
        raise QcoreError(f"{description} is empty. Drop that batch.")


@contextlib.contextmanager
def blaming(description: str) -> Iterator[None]:
    """Say on which batch the float model failed."""
    try:
        yield
    except Exception as error:
        raise QcoreError(
            f"The model fails on {description} ({type(error).__name__}: {error}). A batch is a "
            "tensor, a tuple of positional arguments or a mapping of keyword arguments."
        ) from error


def as_call(model: nn.Module, batch: Any, description: str) -> Call:
    """A tensor, positional arguments or keyword arguments, less any labels that came along."""
    parameters = inspect.signature(model.forward).parameters
    if isinstance(batch, torch.Tensor | nn.utils.rnn.PackedSequence):
        return Call((batch,), {})
    if isinstance(batch, Mapping):
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        keywords = {key: batch[key] for key in batch if takes_any or key in parameters}
        return Call((), keywords) if keywords else Call((batch,), {})
    if not isinstance(batch, tuple | list):
        raise QcoreError(
            f"{description} is a {type(batch).__name__}. Pass a tensor, a tuple or list of "
            "positional arguments, or a mapping of keyword arguments."
        )
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return Call(tuple(batch), {})
    positional = list(itertools.takewhile(_is_positional, parameters.values()))
    if len(batch) == 2 and _is_label(batch[1], positional[1:]):
        if isinstance(batch[0], Mapping):
            return as_call(model, batch[0], description)
        return Call((batch[0],), {})
    return Call(tuple(batch[: len(positional)]), {})


def _is_label(item: Any, later_parameters: list[inspect.Parameter]) -> bool:
    """Whether the second of a pair is a label, rather than the model's second argument."""
    if not later_parameters:
        return True
    default = later_parameters[0].default
    if default is inspect.Parameter.empty or not isinstance(item, torch.Tensor):
        return False
    takes_a_flag = isinstance(default, bool | int | float | str)
    takes_extents = any(word in later_parameters[0].name for word in ("len", "offset"))
    return takes_a_flag or (item.dim() == 1 and item.dtype == torch.int64 and not takes_extents)


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)


def _is_iterable(batches: Any) -> bool:
    return isinstance(batches, Iterable) or hasattr(batches, "__getitem__")


def _is_corrupt(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.isfinite().all():
        return False
    is_additive_mask = ((tensor == 0) | tensor.isneginf()).all()
    return not is_additive_mask
