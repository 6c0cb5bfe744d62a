"""Translate an exported program into our graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from qcore._errors import NotCapturableError
from qcore._ir import ops
from qcore._ir.allowed import is_allowed
from qcore._ir.graph import INPUT, Graph, Node, leaves, map_leaves

EXCLUDED = "excluded by the caller"
# Guards check the same before the graph runs.
_SHAPE_CHECKS = ("aten._assert_tensor_metadata.", "aten._assert_scalar.", "aten.sym_constrain_")
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_PYTHON_TARGETS = {function: target for target, function in ops.PYTHON_FUNCTIONS.items()}


@dataclass(frozen=True)
class Origin:
    """Where in the user's model a captured module stands."""

    tree: nn.Module
    """The copy of the model whose parameters and buffers the graph is to share."""
    path: str
    excluded: frozenset[str]

    def full_path(self, exported_path: str) -> str:
        return _join(self.path, exported_path.partition(".")[2])


def convert(program: Any, origin: Origin) -> Graph:
    if any(spec.kind.name != "USER_OUTPUT" for spec in program.graph_signature.output_specs):
        raise NotCapturableError("it writes to an input or a buffer")
    graph = Graph([], [], [])
    values: dict[fx.Node, Any] = {}
    owners: dict[fx.Node, str] = {}
    specs = iter(program.graph_signature.input_specs)

    def translate(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return values[value]
        if value is None or isinstance(value, (bool, int, float, str, *_TORCH_CONSTANTS)):
            return value
        raise NotCapturableError(f"it passes a {type(value).__name__} to an operator")

    for node in program.graph.nodes:
        if node.op == "output":
            graph.outputs = map_leaves(translate, node.args[0])
        elif node.op != "placeholder":
            target = _PYTHON_TARGETS.get(node.target) or str(node.target)
            if target.startswith(_SHAPE_CHECKS):
                continue
            if not is_allowed(target):
                raise NotCapturableError(f"it uses the operator {target}")
            args, kwargs = map_leaves(translate, (node.args, node.kwargs))
            values[node] = _described(Node(target, ops.bind(target, *args, **kwargs)), node)
            _place(values[node], node, owners, origin)
            graph.nodes.append(values[node])
        elif (spec := next(specs)).kind.name == "USER_INPUT":
            values[node] = _described(Node(INPUT), node)
            graph.inputs.append(values[node])
        elif spec.kind.name in ("PARAMETER", "BUFFER"):
            path, _, name = origin.full_path(spec.target).rpartition(".")
            values[node] = getattr(origin.tree.get_submodule(path), name).detach()
            if name == "weight":
                owners[node] = path
        elif spec.kind.name == "CONSTANT_TENSOR":
            values[node] = program.constants[spec.target].detach().clone()
        else:
            raise NotCapturableError(f"it holds a {spec.kind.name.lower()}")
    return graph


def _described(node: Node, exported: fx.Node) -> Node:
    value = exported.meta.get("val")
    sizes = [getattr(each, "shape", each) for each in leaves(value)]
    hints = map_leaves(lambda size: getattr(getattr(size, "node", None), "hint", size), sizes)
    if value is not None and any(hint is None for hint in leaves(hints)):
        raise NotCapturableError("a size or a number in it depends on the data")
    if isinstance(value, torch.Tensor):
        node.dtype, node.shape = value.dtype, tuple(map(int, hints[0]))
    return node


def _place(node: Node, exported: fx.Node, owners: dict[fx.Node, str], origin: Origin) -> None:
    """Name the node after its module, and note whether the caller excluded it."""
    stack = [path for path, _ in exported.meta.get("nn_module_stack", {}).values()]
    scope = origin.full_path(stack[-1] if stack else "")
    owner = next((owners[each] for each in exported.all_input_nodes if each in owners), None)
    try:
        module = origin.tree.get_submodule(scope)
    except AttributeError:  # A module made on the fly.
        module = origin.tree
    is_builtin_leaf = type(module).__module__.startswith("torch.nn.") and not any(module.children())
    if owner is not None and not is_builtin_leaf:
        scope = owner
    is_own_module = is_builtin_leaf or owner is not None
    node.name = scope if is_own_module and scope else _join(scope, node.function)
    if scope in origin.excluded:
        node.float_reason = EXCLUDED


def _join(*paths: str) -> str:
    return ".".join(filter(None, paths))
