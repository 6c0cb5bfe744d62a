"""Resolve the `exclude` option to module paths."""

import difflib
import fnmatch
from collections.abc import Iterable

from torch import nn

from qcore._errors import QcoreError

Exclusion = str | type[nn.Module]


def resolve(model: nn.Module, exclude: Iterable[Exclusion] | Exclusion) -> frozenset[str]:
    """Every path that leads to an excluded module or to one inside it."""
    modules = dict(model.named_modules(remove_duplicate=False))
    excluded: set[nn.Module] = set()
    for entry in [exclude] if isinstance(exclude, str | type) else exclude:
        if isinstance(entry, type):
            matches = [module for module in modules.values() if isinstance(module, entry)]
        elif isinstance(entry, str):
            matches = [modules[path] for path in modules if _matches(path, entry)]
        else:
            raise QcoreError(
                f"exclude holds a {type(entry).__name__}. Give module paths, globs or module types."
            )
        if not matches:
            similar = difflib.get_close_matches(str(entry), modules)
            hint = f"Did you mean {similar[0]!r}?" if similar else "See model.named_modules()."
            raise QcoreError(f"exclude entry {entry!r} matches no submodule. {hint}")
        excluded.update(inner for module in matches for inner in module.modules())
    return frozenset(path for path, module in modules.items() if module in excluded)


def _matches(path: str, pattern: str) -> bool:
    return path == pattern or (bool(path) and fnmatch.fnmatchcase(path, pattern))
