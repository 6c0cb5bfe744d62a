"""List a model's layers: those of its graphs, then those that its Python code calls."""

from collections.abc import Iterator

from torch import nn

from qcore._fuse import Unit
from qcore._ir import ops
from qcore._ir.graph import Node
from qcore._ir.layers import multiply_adds
from qcore._report.records import LayerReport
from qcore._runtime.executable import TORCH_KERNEL, Executable
from qcore._runtime.parameter import Int8Parameter
from qcore._runtime.tiers import Tiers
from qcore._runtime.tree import layer_op, table_obstacle

Place = Unit | str
"""Where a layer runs: in a unit of a graph, or in the Python module with this path."""

_CONVOLUTION_OPTIONS = ("stride", "dilation", "groups")


def list_layers(tiers: Tiers) -> dict[Place, LayerReport]:
    captured = (each for part in tiers.parts.values() for each in _graph_layers(part.executable))
    return dict([*captured, *_python_layers(tiers).items()])


def _graph_layers(executable: Executable) -> Iterator[tuple[Place, LayerReport]]:
    for unit, reason in executable.float_reasons.items():
        if _is_layer(head := unit.head):
            kernel = executable.kernels[unit]
            yield unit, LayerReport(head.name, unit.pattern, kernel, reason, multiply_adds(head))


def _is_layer(node: Node) -> bool:
    """Not sizes, masks and reshapes."""
    if not (node.dtype and node.dtype.is_floating_point) or node.kind is ops.Kind.RESHAPE:
        return False
    if node.op == "slice":
        return node.args["dim"] == 1 and len(node.shape) > 3
    return not getattr(ops.function_of(node.target), "is_view", False)


def _python_layers(tiers: Tiers) -> dict[str, LayerReport]:
    """They count by their weights."""
    found: dict[str, LayerReport] = {}
    reason: str | None
    for path, module, name, weight in tiers.python_weights():
        op = layer_op(module, name)
        if not (op or isinstance(module, nn.RNNBase | nn.RNNCellBase)):
            continue
        if isinstance(weight, Int8Parameter) and weight.is_only_used_in_float:
            kernel, reason = TORCH_KERNEL, "its code transforms the weight before using it"
        elif isinstance(weight, Int8Parameter) and op:
            kernel, reason = _kernel_and_reason(module, weight, op)
        else:
            reason = tiers.float_reasons.get(path) or table_obstacle(module)
            will_be_int8 = op and tiers.is_waiting
            kernel, reason = (
                TORCH_KERNEL,
                reason or (None if will_be_int8 else "it has no int8 form"),
            )
        pattern = op or type(module).__name__.lower()
        earlier = found[path].multiply_adds if path in found else 0
        count = earlier + (op != "embedding") * weight.numel()
        found[path] = LayerReport(path or pattern, pattern, kernel, reason, count)
    return found


def _kernel_and_reason(module: nn.Module, weight: Int8Parameter, op: str) -> tuple[str, str | None]:
    if op == "embedding":
        return TORCH_KERNEL, None
    options = {key: getattr(module, key) for key in _CONVOLUTION_OPTIONS if weight.dim() > 2}
    executable = weight.executable(op if options else "linear", (1,) * weight.dim(), options)
    *_, unit = executable.float_reasons
    return executable.kernels[unit], executable.float_reasons[unit]
