"""LSTM and GRU with int8 weights: one product for all steps' inputs, then a graph per step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from qcore._ir.graph import INPUT, Graph, Node
from qcore._weights.quantized import QuantizedWeight

if TYPE_CHECKING:
    from qcore._runtime.parameter import Int8Parameter

_State = Sequence[torch.Tensor]
"""The hidden state, and for an LSTM the cell state."""


def run_recurrent(x: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
    """Takes the arguments of `torch.lstm` or `torch.gru`, for packed input or not."""
    is_packed = not isinstance(args[2], bool)
    states, weights, has_biases, layers, _, _, is_bidirectional = args[is_packed : is_packed + 7]
    states = [states] if isinstance(states, torch.Tensor) else states
    if is_packed:
        rows, batch_sizes = x, args[0].tolist()
    else:
        steps = x.transpose(0, 1) if args[-1] else x
        rows, batch_sizes = steps.flatten(0, 1), [steps.shape[1]] * len(steps)

    directions = 1 + is_bidirectional
    per_direction = len(weights) // (layers * directions)
    rows, finals = rows.detach().float(), []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            own = list(weights[index * per_direction : (index + 1) * per_direction])
            biases = [own.pop(2).float(), own.pop(2).float()] if has_biases else [None, None]
            initial = [each[index].detach().float() for each in states]
            output, final = _sweep(rows, batch_sizes, initial, own, biases, bool(direction))
            outputs.append(output)
            finals.append(final)
        rows = torch.cat(outputs, 1) if is_bidirectional else outputs[0]

    if not is_packed:
        rows = rows.unflatten(0, steps.shape[:2])
        rows = rows.transpose(0, 1) if args[-1] else rows
    return tuple(each.to(x.dtype) for each in (rows, *map(torch.stack, zip(*finals, strict=True))))


def _sweep(
    rows: torch.Tensor,
    batch_sizes: list[int],
    initial: _State,
    weights: list[Int8Parameter],
    biases: list[Any],
    backwards: bool,
) -> tuple[torch.Tensor, _State]:
    """One direction of one layer. Step t works on the first `batch_sizes[t]` sequences."""
    input_weight, hidden_weight, *projection = weights
    is_lstm = len(initial) == 2
    input_bias, hidden_bias = (
        rows.new_zeros(len(hidden_weight)) if b is None else b for b in biases
    )
    (gates,) = input_weight.executable("linear", tuple(rows.shape), {}).run(rows)
    gates += input_bias + hidden_bias if is_lstm else input_bias
    extras = () if is_lstm else (hidden_bias,)
    build = _lstm_cell if is_lstm else _gru_cell
    cell = hidden_weight.cached(
        "cell", lambda: build(hidden_weight.weight, *(each.weight for each in projection))
    ).run

    state, outputs = initial, []
    order = -1 if backwards else 1
    for step, size in zip(gates.split(batch_sizes)[::order], batch_sizes[::order], strict=True):
        if size == batch_sizes[0]:
            state = cell(step, *state, *extras)
            outputs.append(state[0])
        else:
            active = cell(step, *(each[:size] for each in state), *extras)
            state = [torch.cat([new, old[size:]]) for new, old in zip(active, state, strict=True)]
            outputs.append(active[0])
    return torch.cat(outputs[::order]), state


def _lstm_cell(weight: QuantizedWeight, projection: QuantizedWeight | None = None) -> Graph:
    inputs, hidden, cell = (_input(2) for _ in range(3))
    gates = _call("add", _call("linear", hidden, weight), inputs)
    keep_new, keep_old, candidate, show = _split(gates, weight.shape[0], 4)
    old = _call("mul", _call("sigmoid", keep_old), cell)
    new_cell = _call("add", old, _call("mul", _call("sigmoid", keep_new), _call("tanh", candidate)))
    shown = _call("mul", _call("sigmoid", show), _call("tanh", new_cell))
    new_hidden = _call("linear", shown, projection) if projection else shown
    return Graph.computing([inputs, hidden, cell], [new_hidden, new_cell])


def _gru_cell(weight: QuantizedWeight) -> Graph:
    inputs, hidden, bias = _input(2), _input(2), _input(1)
    recurrent = _call("add", _call("linear", hidden, weight), bias)
    reset, update, candidate = zip(
        *(_split(each, weight.shape[0], 3) for each in (inputs, recurrent)), strict=True
    )
    reset_gate, update_gate = (_call("sigmoid", _call("add", *each)) for each in (reset, update))
    new = _call("tanh", _call("add", candidate[0], _call("mul", reset_gate, candidate[1])))
    change = _call("add", hidden, _call("mul", new, -weight.scale.new_ones(weight.shape[1])))
    return Graph.computing(
        [inputs, hidden, bias], [_call("add", new, _call("mul", update_gate, change))]
    )


# No later step looks at these graphs' example shapes, apart from the rank.
def _input(rank: int) -> Node:
    return Node(INPUT, dtype=torch.float32, shape=(1,) * rank)


def _call(op: str, first: Node, *args: Any) -> Node:
    return first.as_call(op, first, *args)


def _split(gates: Node, width: int, count: int) -> Iterator[Node]:
    size = width // count
    return (_call("slice", gates, 1, start, start + size) for start in range(0, width, size))
