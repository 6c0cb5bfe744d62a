"""`qcore.load`."""

import os
from pathlib import Path

from torch import nn

from qcore._capture.snapshot import snapshot
from qcore._errors import QcoreError
from qcore._files import container, text
from qcore._files.contents import Contents, decode
from qcore._files.errors import FormatError, printable
from qcore._files.schema import VERSION
from qcore._files.state import MismatchError, restore
from qcore._modes import plain_mode
from qcore._registry import Backend, load_backend
from qcore._runtime.model import QuantizedModel
from qcore._runtime.tiers import Tiers


def load(
    path: str | os.PathLike[str], *, model: nn.Module | None = None, backend: str | None = None
) -> QuantizedModel:
    """Read a file that `save` wrote. No code from the file runs.

    Args:
        model: A skeleton: the float model with any weights, also on the meta device. It is not
            changed. It is needed if parts of the model stayed Python, and lets the result answer
            calls that the saved graph cannot serve.
        backend: The plugin to run on, in place of the one that the file names.
    """
    try:
        with plain_mode():
            return _load(Path(path), model, backend)
    except text.NewerFormatError as version:
        raise QcoreError(
            f"{path} was written by a newer qcore: its format is version {printable(version)}, "
            f"and this release reads version {VERSION}. Upgrade qcore."
        ) from None
    except FormatError as error:
        raise QcoreError(f"{path} is damaged: {printable(error)}. Copy or save it again.") from None
    except MismatchError as error:
        raise QcoreError(
            f"model= does not match {path}: {printable(error)}. Build it as the float model was "
            "built, with the same options and dtype."
        ) from None


def _load(path: Path, skeleton: nn.Module | None, backend_name: str | None) -> QuantizedModel:
    source, tensors = container.read(path)
    document = text.parse(source)
    backend = (
        _saved_backend(path, document.backend)
        if backend_name is None
        else load_backend(backend_name)
    )
    contents = decode(document, tensors, backend)
    if skeleton is None and document.needs_model:
        raise QcoreError(
            f"Parts of the model in {path} are Python code or hooks, which a file cannot hold. "
            "Pass the float model, with any weights: qcore.load(path, model=skeleton)."
        )
    tree = None if skeleton is None else _restored_tree(path, skeleton, contents)
    tiers = Tiers(tree, backend, document.float_reasons)
    tiers.measurements = document.measurements
    try:
        tiers.install({path: tiers.lower(path, part) for path, part in contents.parts.items()})
    except Exception as error:
        raise QcoreError(
            f"The backend {backend.name!r} cannot lower {path} ({type(error).__name__}: "
            f"{printable(error)}). Save the model again, or try another with backend=."
        ) from error
    return QuantizedModel(tiers)


def _saved_backend(path: Path, name: str) -> Backend:
    try:
        return load_backend(name)
    except QcoreError as refusal:
        raise QcoreError(
            f"{path} needs its backend. {printable(refusal)} "
            "To lower it for another, call qcore.load(path, backend=name)."
        ) from refusal


def _restored_tree(path: Path, skeleton: nn.Module, contents: Contents) -> nn.Module:
    if not isinstance(skeleton, nn.Module) or isinstance(skeleton, QuantizedModel):
        raise QcoreError(f"model must be the float nn.Module, not a {type(skeleton).__name__}.")
    if contents.state is None:
        raise QcoreError(
            f"{path} holds only a graph, since it was saved from a model that was loaded without "
            "model=. Leave model= out, or load the original file."
        )
    tree = snapshot(skeleton, any_device=True)
    restore(tree, *contents.state)
    modules = dict(tree.named_modules(remove_duplicate=False))
    if missing := contents.parts.keys() - modules.keys():
        raise MismatchError(f"it lacks the submodule {min(missing)!r}")
    return tree
