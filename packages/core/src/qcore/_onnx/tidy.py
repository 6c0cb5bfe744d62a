"""Make what torch.onnx wrote fit to hand on. This module needs the extra."""

from typing import Any

import onnx_ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass


def tidy(program: Any) -> None:
    _name_axes(program)
    _unshare_zero_points(program.model.graph)
    RemoveUnusedNodesPass()(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # The tracer's notes hold paths of source files.


def _name_axes(program: Any) -> None:
    """A dynamic axis is named after the first input that has it."""
    names: dict[str, str] = {}
    for value in program.model.graph.inputs:
        sizes = [str(size) for size in value.shape]
        value.shape = onnx_ir.Shape(int(size) if size.isdecimal() else size for size in sizes)
        for axis, size in enumerate(sizes):
            if size.isidentifier():
                names.setdefault(size, f"{value.name}_{axis}".replace(".", "_"))
    program.rename_axes(names)


def _unshare_zero_points(graph: Any) -> None:
    """ONNX Runtime's remedy for saturation on AVX2 fails on weights that share one."""
    for node in graph:
        if node.op_type == "DequantizeLinear" and node.inputs[0].is_initializer():
            zeros = onnx_ir.tensor(node.inputs[2].const_value.numpy())
            own = onnx_ir.val(f"{node.name}.zero_point", const_value=zeros)
            graph.register_initializer(own)
            node.replace_input_with(2, own)
