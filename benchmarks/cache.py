"""Results that are computed once and then read from a file."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def cached(path: Path, compute: Callable[[], T]) -> T:
    """Return the value stored at `path`, computing and storing it if there is none."""
    if path.exists():
        stored: T = pickle.loads(path.read_bytes())
        return stored
    path.parent.mkdir(parents=True, exist_ok=True)
    value = compute()
    # Renamed into place, so that an interrupted run leaves no half-written entry.
    draft = path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(path)
    return value
