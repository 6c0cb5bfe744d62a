"""A graph, mapped and lowered by one backend."""

from typing import Any

import torch
from torch import fx, nn

from qcore._errors import NonFiniteError, UnsupportedError
from qcore._ir import interpreter
from qcore._ir.graph import Graph, Node
from qcore._modes import plain_mode
from qcore._reference.build import ReferenceModel, build_reference
from qcore._reference.modules import Quantize
from qcore._registry import Backend

TORCH_KERNEL = "torch"
"""What the report calls the kernel of a step that no backend runs."""


class Executable:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self.backend = graph, backend
        declined: dict[Node, str] = {}
        with plain_mode():
            # A declined unit changes what its neighbours read and write, so we start over.
            while True:
                reference = build_reference(graph, backend.config, backend.patterns, declined)
                if not (refusals := _map_modules(reference, backend)):
                    break
                declined |= refusals
            steps = [node for node in reference.module.graph.nodes if "unit" in node.meta]
            for step in steps:
                step.meta["kernel"] = _default_kernel(step, reference)
            lowered = backend.lower(model=reference.module)
        self.kernels = {step.meta["unit"]: str(step.meta["kernel"]) for step in steps}
        self.float_reasons = reference.float_reasons
        self.module: nn.Module = reference.module if lowered is None else lowered
        self._forward = self.module.forward

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy lowers again, so no backend has to copy or pickle its packed weights."""
        return Executable, (self.graph, self.backend)

    def run(self, *inputs: torch.Tensor) -> Any:
        try:
            return self._forward(*inputs)
        except NonFiniteError:
            return self.run_in_float(*inputs)

    def run_in_float(self, *inputs: torch.Tensor) -> Any:
        """For what integers cannot hold: NaN, infinity and empty tensors."""
        outputs = interpreter.run(self.graph, inputs)
        return [each.clone() if isinstance(each, torch.Tensor) else each for each in outputs]


def _map_modules(reference: ReferenceModel, backend: Backend) -> dict[Node, str]:
    """Swap in the backend's modules. Returns the nodes that it declined, with its reasons."""
    refusals = {}
    for name, module in list(reference.module.named_children()):
        unit = reference.int8_units.get(module)
        if not unit and not isinstance(module, Quantize):
            continue
        build = backend.mappings.get(str(module.pattern)) or backend.mappings.get(str(module.op))
        try:
            reference.module.add_module(name, build(module) if build else module)
        except UnsupportedError as refusal:
            if unit:
                refusals[unit.head] = str(refusal) or "the backend declined it"
    return refusals


def _default_kernel(step: fx.Node, reference: ReferenceModel) -> str:
    """The class of the module that the backend built. Its lowering may know a better name."""
    original = step.meta.get("reference")
    if original not in reference.int8_units:
        return TORCH_KERNEL
    mapped = reference.module.get_submodule(str(step.target))
    return "reference" if mapped is original else type(mapped).__name__
