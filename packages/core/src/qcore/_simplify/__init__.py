"""Rewrites that keep a graph's meaning and leave one spelling for each thing."""

from qcore._ir.graph import Graph
from qcore._simplify import attention, constants, folding, idioms, layers, spelling, unread_rows

_RULES = (
    spelling.plain_factories,
    constants.fold,
    spelling.drop_copies,
    spelling.respell,
    idioms.recognize,
    attention.recognize,
    spelling.constants_as_tensors,
    layers.product_as_linear,
    layers.explicit_padding,
    layers.in_float32,
    layers.with_batch_axis,
)


def simplify(graph: Graph) -> None:
    for rule in _RULES:
        graph.rewrite(rule)
    attention.share_masks(graph)
    folding.fold_into_layers(graph)
    unread_rows.skip_unread_rows(graph)
