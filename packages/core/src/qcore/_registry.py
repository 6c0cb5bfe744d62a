"""Find backends through entry points, and import only the one that is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import importlib_metadata
import pluggy

from qcore import plugins
from qcore._errors import QcoreError
from qcore.plugins import _hookspecs

_GROUP = "qcore.backends"


@dataclass(frozen=True)
class Backend:
    name: str
    config: plugins.BackendConfig
    patterns: frozenset[str]
    mappings: Mapping[str, plugins.ModuleBuilder]
    lower: pluggy.HookCaller

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, because the CPU that unpickles it may have other limits."""
        return load_backend, (self.name,)


@dataclass(frozen=True)
class BackendStatus:
    name: str
    reason: str | None = None
    """Why it cannot be used."""

    @property
    def usable(self) -> bool:
        return self.reason is None

    def __repr__(self) -> str:
        return f"<{self.name}: {self.reason or 'usable'}>"


def backends() -> dict[str, BackendStatus]:
    """The installed backends by name, each usable or with the reason why not."""
    return {
        name: BackendStatus(name, str(found) if isinstance(found, QcoreError) else None)
        for name, found in _load_all().items()
    }


def default_backend() -> Backend:
    found = _load_all().values()
    ranked = [each for each in found if isinstance(each, Backend) and each.config.priority > 0]
    if not ranked:
        problems = "".join(f" {each}" for each in found if isinstance(each, QcoreError))
        raise QcoreError(
            f"No installed backend is meant for general use on this CPU.{problems} "
            "Install one as qcore's README shows, or name one with backend=."
        )
    return max(ranked, key=lambda backend: backend.config.priority)


def load_backend(name: str) -> Backend:
    installed = importlib_metadata.entry_points(group=_GROUP)
    declared = {entry.value: entry for entry in installed if entry.name == name}
    if not declared:
        raise QcoreError(
            f"The backend {name!r} is not installed. Install its plugin, or use one of: "
            f"{', '.join(sorted(installed.names))}."
        )
    if len(declared) > 1:
        raise QcoreError(
            f"The backend {name!r} is declared by both {' and '.join(sorted(declared))}. "
            "Uninstall one of them."
        )
    (entry,) = declared.values()
    try:
        backend = _ask(name, entry.load())
    except Exception as error:
        raise QcoreError(
            f"The backend {name!r} is broken ({type(error).__name__}: {error}). "
            "Reinstall its plugin, or use another backend."
        ) from error
    if backend.config.unusable:
        raise QcoreError(
            f"The backend {name!r} cannot run here: {backend.config.unusable}. Use another backend."
        )
    return backend


def _load_all() -> dict[str, Backend | QcoreError]:
    found: dict[str, Backend | QcoreError] = {}
    for name in sorted(importlib_metadata.entry_points(group=_GROUP).names):
        try:
            found[name] = load_backend(name)
        except QcoreError as refusal:
            found[name] = refusal
    return found


def _ask(name: str, plugin: object) -> Backend:
    # A manager of its own, because pluggy sends each call to every registered plugin.
    manager = pluggy.PluginManager("qcore")
    manager.add_hookspecs(_hookspecs)
    manager.register(plugin, name)
    manager.check_pending()

    def answer(hook: str) -> Any:
        if (result := getattr(manager.hook, hook)()) is None:
            raise TypeError(f"it lacks the hook {hook}, or that returned nothing")
        return result

    config = answer("qcore_backend_config")
    if not isinstance(config, plugins.BackendConfig):
        raise TypeError("qcore_backend_config must return a BackendConfig")
    if config.unusable:
        return Backend(name, config, frozenset(), {}, manager.hook.qcore_lower)
    patterns, mappings = frozenset(answer("qcore_fusion_patterns")), answer("qcore_module_mappings")
    backend = Backend(name, config, patterns, dict(mappings), manager.hook.qcore_lower)
    _check_declarations(backend)
    return backend


def _check_declarations(backend: Backend) -> None:
    config = backend.config
    ops = {*config.ops, *config.dynamic_ops}
    stages = plugins.ACTIVATIONS | {"add", "mul"}
    chains = {pattern: pattern.split("+") for pattern in backend.patterns}
    problems = {
        "its config names unknown ops": ops - plugins.LAYERS - plugins.OPERATIONS,
        "it maps no module to": ops - backend.mappings.keys(),
        "it maps names that it does not declare": (
            backend.mappings.keys() - ops - backend.patterns - {"quantize"}
        ),
        "a pattern must be one of its ops, then activations, adds or muls": {
            pattern
            for pattern, (head, *tail) in chains.items()
            if head not in ops or not tail or not stages.issuperset(tail)
        },
    }
    for problem, names in problems.items():
        if names:
            raise ValueError(f"{problem}: {', '.join(sorted(names))}")
    if not (0 < config.activation_max <= 255 and 0 < config.weight_max <= 127):
        raise ValueError("activation_max must be within 1..255, and weight_max within 1..127")
