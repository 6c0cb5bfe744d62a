"""Say what is wrong with a file's contents, and where."""

import contextlib
from collections.abc import Iterator


class FormatError(Exception):
    """Something that the format does not allow. `save` and `load` turn it into a QcoreError."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(problem)


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None


def printable(problem: object) -> str:
    """A message may quote the file, whose text must not flood or steer a terminal."""
    text = str(problem)[:500]
    return text if text.isprintable() else ascii(text)[1:-1]
