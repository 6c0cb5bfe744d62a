"""The safetensors file: numbered tensors, and the document as its one metadata entry."""

import os
import shutil
import uuid
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from qcore._errors import QcoreError
from qcore._files.errors import printable, require

_KEY = "qcore"
_LENGTH_BYTES = 8
_HEADER_START = b'{"__metadata__":{"qcore":'


def write(path: Path, text: str, tensors: list[torch.Tensor]) -> None:
    data = safetensors.torch.save(
        {str(index): each for index, each in enumerate(tensors)}, {_KEY: text}
    )
    if path.exists() and not path.is_file():
        raise QcoreError(f"{path} is not a regular file. Give the path of a file to write.")
    try:
        _replace(path.resolve(), data)
    except OSError as error:
        raise QcoreError(
            f"Cannot write {path}: {error.strerror}. Choose a writable folder with room for it."
        ) from error


def read(path: Path) -> tuple[str, list[torch.Tensor]]:
    if not os.path.isfile(path):
        raise QcoreError(f"There is no file {path}. Give the path that qcore.save wrote to.")
    try:
        with path.open("rb") as stream:
            start = stream.read(_LENGTH_BYTES + len(_HEADER_START))[_LENGTH_BYTES:]
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise _foreign(path)
            names = [str(index) for index in range(len(file.keys()))]
            require(set(names) == set(file.keys()), "its tensors are not numbered from 0")
            # Copies, because these tensors map a file that someone may overwrite.
            return text, [file.get_tensor(name).clone() for name in names]
    except OSError as error:
        raise QcoreError(f"Cannot read {path}: {error}. Check its permissions.") from error
    except safetensors.SafetensorError as error:
        if not _HEADER_START.startswith(start):
            raise _foreign(path) from error
        raise QcoreError(
            f"{path} is truncated, or its header is broken ({printable(error)}). "
            "Copy or save it again."
        ) from error


def _replace(path: Path, data: bytes) -> None:
    """A reader sees the earlier file or the whole new one, whatever happens in between."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, temporary)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _foreign(path: Path) -> QcoreError:
    return QcoreError(f"{path} is not a qcore file. Load one that qcore.save wrote.")
