"""Compute ahead of time what does not depend on the inputs."""

from typing import Any

import torch

from qcore._ir import ops
from qcore._ir.graph import Node


def fold(node: Node) -> Any:
    tags = getattr(ops.function_of(node.target), "tags", ())
    if node.inputs or torch.Tag.nondeterministic_seeded in tags:
        return None
    return ops.call(node.target, node.args)
