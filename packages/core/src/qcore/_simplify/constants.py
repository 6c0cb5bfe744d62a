"""Compute ahead of time what does not depend on the inputs."""

from typing import Any

from qcore._ir import ops
from qcore._ir.graph import Node


def fold(node: Node) -> Any:
    return None if node.inputs or node.is_random else ops.call(node.target, node.args)
