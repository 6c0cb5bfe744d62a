"""`torch.compile` compiles what surrounds a quantized model, and leaves that as it is."""

import pytest
import torch
from torch import nn

import qcore
from support.models import batches, mlp


@pytest.mark.parametrize("calibrated", [True, False])
def test_model_around_a_quantized_one_compiles(backend, calibrated):
    q = qcore.quantize(mlp(), backend, calibration=batches(4, 128) if calibrated else None)
    outer, graphs = nn.Sequential(nn.Tanh(), q, nn.Sigmoid()), []

    def record(graph, _):
        graphs.append([node for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    torch.compiler.reset()
    compiled = torch.compile(lambda x: outer[1](x.tanh()).sigmoid(), backend=record)
    for x in (torch.randn(4, 128), torch.randn(7, 128)):
        assert torch.equal(compiled(x), outer(x))
        assert torch.equal(torch.compile(outer, backend=record)(x), outer(x))
        assert torch.equal(torch.compile(q, backend=record)(x), q(x))
    assert {len(calls) for calls in graphs} == {1}
