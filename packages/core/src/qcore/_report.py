"""`qcore.report`: what really runs in int8, and why the rest does not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from torch import nn

from qcore._ir import ops
from qcore._ir.graph import Node
from qcore._ir.layers import multiply_adds
from qcore._runtime.executable import Executable
from qcore._runtime.model import tiers_of
from qcore._runtime.parameter import Int8Parameter
from qcore._runtime.tiers import Tiers
from qcore._runtime.tree import layer_op, table_obstacle, weight_slots

_CONVOLUTION_OPTIONS = ("stride", "dilation", "groups")


@dataclass(frozen=True)
class LayerReport:
    name: str
    pattern: str
    reason: str | None
    """Why it runs in float."""
    multiply_adds: int

    @property
    def dtype(self) -> Literal["int8", "float"]:
        return "float" if self.reason else "int8"


@dataclass(frozen=True)
class Report:
    backend: str
    layers: tuple[LayerReport, ...]

    @property
    def int8_share(self) -> float:
        """The fraction of convolution, linear and matrix-product multiply-adds done in int8."""
        total = sum(layer.multiply_adds for layer in self.layers)
        return sum(layer.multiply_adds for layer in self.layers if not layer.reason) / max(total, 1)

    def __str__(self) -> str:
        rows = [("layer", "pattern", "dtype", "")]
        rows += [(each.name, each.pattern, each.dtype, each.reason or "") for each in self.layers]
        # Names come from models and files, and must not reach a terminal as control codes.
        cells = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(
            [*lines, f"{self.backend}: {self.int8_share:.1%} of multiply-adds in int8"]
        )


def report(q: nn.Module) -> Report:
    """Describe a model from `quantize` or `load`, layer by layer."""
    tiers = tiers_of(q)
    captured = [layer for part in tiers.parts.values() for layer in _graph_layers(part.executable)]
    return Report(tiers.backend.name, (*captured, *_python_layers(tiers)))


def _graph_layers(executable: Executable) -> Iterator[LayerReport]:
    for unit, reason in executable.float_reasons.items():
        if _is_layer(unit.head):
            yield LayerReport(unit.head.name, unit.pattern, reason, multiply_adds(unit.head))


def _is_layer(node: Node) -> bool:
    """Not sizes, masks and reshapes."""
    if not (node.dtype and node.dtype.is_floating_point) or node.kind is ops.Kind.RESHAPE:
        return False
    if node.op == "slice":
        return node.args["dim"] == 1 and len(node.shape) > 3
    return not getattr(ops.function_of(node.target), "is_view", False)


def _python_layers(tiers: Tiers) -> Iterator[LayerReport]:
    """The layers that no graph covers. They count by their weights."""
    if tiers.tree is None:
        return
    covered = {inner for path in tiers.parts for inner in tiers.tree.get_submodule(path).modules()}
    found: dict[str, LayerReport] = {}
    for path, module, name, weight in weight_slots(tiers.tree):
        op = layer_op(module, name)
        if module in covered or not (op or isinstance(module, nn.RNNBase | nn.RNNCellBase)):
            continue
        if isinstance(weight, Int8Parameter) and op:
            reason = _backend_obstacle(module, weight, op)
        else:
            reason = (
                tiers.float_reasons.get(path) or table_obstacle(module) or "it has no int8 form"
            )
        pattern = op or type(module).__name__.lower()
        count = (op != "embedding") * weight.numel() + (
            found[path].multiply_adds if path in found else 0
        )
        found[path] = LayerReport(path or pattern, pattern, reason, count)
    yield from found.values()


def _backend_obstacle(module: nn.Module, weight: Int8Parameter, op: str) -> str | None:
    if op == "embedding":
        return None
    options = {key: getattr(module, key) for key in _CONVOLUTION_OPTIONS if weight.dim() > 2}
    executable = weight.executable(op if options else "linear", (1,) * weight.dim(), options)
    return list(executable.float_reasons.values())[-1]
