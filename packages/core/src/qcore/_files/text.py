"""The document as text. Python's `json` writes it, since msgspec would lose infinities."""

import json
from typing import Any

import msgspec

from qcore._files.errors import FormatError, require
from qcore._files.schema import MAX_DOCUMENT_BYTES, MAX_NESTING, VERSION, Document

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


class NewerFormatError(Exception):
    """Carries the file's version."""


def dump(document: Document) -> str:
    return json.dumps(msgspec.to_builtins(document), separators=(",", ":"))


def parse(text: str) -> Document:
    require(len(text) <= MAX_DOCUMENT_BYTES, f"its document is over {MAX_DOCUMENT_BYTES} bytes")
    try:
        data = json.loads(text)
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise NewerFormatError(version)
        require(version == VERSION, "it states no known format version")
        _check_nesting(data)
        json.dumps(data, ensure_ascii=False).encode()  # JSON's escapes can spell invalid Unicode.
        return msgspec.convert(data, Document)
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise FormatError(str(error)) from error


def _check_nesting(data: Any) -> None:
    level = [data]
    for _ in range(MAX_NESTING):
        items = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for group in items for item in group if isinstance(item, dict | list)]
    require(not level, _TOO_DEEP)
