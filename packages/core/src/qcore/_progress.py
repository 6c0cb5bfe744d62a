"""Progress bars, for a person who waits at a terminal."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 2.0


def progress(items: Iterable[T], description: str, unit: str) -> Iterable[T]:
    """`items`, with a bar that appears only if they take long, and is gone afterwards."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm  # Not sooner: even a disabled bar starts a thread and takes a lock.

    return tqdm(items, description, unit=unit, delay=_PATIENCE_SECONDS, leave=False)
