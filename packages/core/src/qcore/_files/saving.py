"""`qcore.save`."""

import os
from pathlib import Path

from torch import nn

from qcore._errors import QcoreError
from qcore._files import container, text
from qcore._files.constants import ConstantWriter
from qcore._files.contents import decode
from qcore._files.errors import FormatError
from qcore._files.graphs import encode_part
from qcore._files.schema import VERSION, Document
from qcore._files.state import encode_state
from qcore._modes import plain_mode
from qcore._runtime.model import tiers_of
from qcore._runtime.tiers import Tiers


def save(q: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model from `quantize` or `load` to one file. A failure leaves an earlier file whole.

    The file names the backend, but holds nothing that is specific to it or to this CPU.
    """
    tiers = tiers_of(q)
    tiers.require_input_seen()
    constants = ConstantWriter()
    try:
        with plain_mode():
            document = text.dump(_encode(tiers, constants))
            # Now, while the user still has the model, is the time to learn that it would not load.
            decode(text.parse(document), constants.tensors, tiers.backend)
    except FormatError as error:
        raise QcoreError(
            f"The model does not fit qcore's file format: {error}. Change that part of the float "
            "model, or pickle the quantized one with torch.save."
        ) from error
    container.write(Path(path), document, constants.tensors)


def _encode(tiers: Tiers, constants: ConstantWriter) -> Document:
    tree = tiers.tree
    parts = {path: encode_part(part.captured, constants) for path, part in tiers.parts.items()}
    state = None if tree is None else encode_state(tree, constants)
    return Document(
        version=VERSION,
        backend=tiers.backend.name,
        needs_model=tiers.has_python_parts,
        float_reasons=tiers.float_reasons,
        measurements=tiers.measurements,
        weights=constants.weights,
        parts=parts,
        state=state,
    )
