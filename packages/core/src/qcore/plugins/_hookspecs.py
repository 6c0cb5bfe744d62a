"""The four hooks. Core calls them on the requested backend alone."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pluggy
from torch import fx, nn

from qcore.plugins._config import BackendConfig

ModuleBuilder = Callable[[Any], nn.Module]

hookspec = pluggy.HookspecMarker("qcore")
hookimpl = pluggy.HookimplMarker("qcore")


@hookspec(firstresult=True)
def qcore_backend_config() -> BackendConfig:  # type: ignore[empty-body]
    """Say which ops the engine runs, within which limits, and whether it can run here."""


@hookspec(firstresult=True)
def qcore_fusion_patterns() -> Iterable[str]:  # type: ignore[empty-body]
    """List the op sequences that the engine runs as one, such as "conv2d+add+relu".

    A pattern is an op followed by activations, adds and muls. Core handles operand order, and
    declines a match whose inner value has another reader. Batch norms are already folded.
    """


@hookspec(firstresult=True)
def qcore_module_mappings() -> Mapping[str, ModuleBuilder]:  # type: ignore[empty-body]
    """Map each op of the config to a function that builds the module that runs it.

    The function takes a reference `Layer` or `Operation` and returns a module that is called
    the same way. A key may also be a whole pattern, which wins over its first op, or "quantize",
    for `Quantize` steps. To leave a case in float, raise `UnsupportedError` with the reason.
    """


@hookspec(firstresult=True)
def qcore_lower(model: fx.GraphModule) -> nn.Module:  # type: ignore[empty-body]
    """Optional: rewrite the mapped model as a whole, and return the module to call in its place.

    A node that calls a module has the reference module in `node.meta["reference"]`. Each node
    has its float dtype and its shape on the example call in `node.meta["example"]`.

    For the report, the hook may rename a node's kernel in `node.meta["kernel"]`, and a module
    that runs several nodes may time them: see `time_nodes`.
    """
