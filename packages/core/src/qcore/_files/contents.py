"""Turn a document and its tensors into checked graphs and state."""

from typing import NamedTuple

import torch

from qcore._capture.captured import Captured
from qcore._files.constants import ConstantReader
from qcore._files.errors import require, within
from qcore._files.graphs import decode_part
from qcore._files.schema import Document
from qcore._files.state import State, decode_state
from qcore._registry import Backend


class Contents(NamedTuple):
    parts: dict[str, Captured]
    state: tuple[State, State] | None


def decode(document: Document, tensors: list[torch.Tensor], backend: Backend) -> Contents:
    if document.needs_model:
        require(document.state, "it needs a skeleton, but has no state to put into one")
    else:
        require(list(document.parts) == [""], "it lacks the graph of the whole model")
    constants = ConstantReader(tensors, document.weights)
    parts = {}
    for path, record in document.parts.items():
        with within(f"the graph of {path or 'the model'}"):
            parts[path] = decode_part(record, constants)
    state = decode_state(document.state, constants, backend) if document.state else None
    return Contents(parts, state)
