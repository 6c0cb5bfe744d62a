"""What `save` writes, `load` gives back."""

import copy
import math
import pickle

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import qcore
from support.checks import assert_tracks
from support.files import Branching, editing, reloaded
from support.models import Residual, batches, chain, conv, convnet, mlp
from support.processes import run_fresh


def assert_same(loaded, q, *inputs):
    torch.testing.assert_close(loaded(*inputs), q(*inputs), rtol=0, atol=0)
    assert qcore.report(loaded).layers == qcore.report(q).layers


@pytest.mark.parametrize("option", ["calibration", "example_inputs"])
def test_loaded_model_gives_the_same_bits_at_any_size(backend, option, path):
    data = batches(4, 32, 8, 8)
    data = data if option == "calibration" else data[0]
    q = qcore.quantize(Residual().eval(), backend, **{option: data})
    assert_same(reloaded(q, path), q, torch.randn(3, 32, 11, 7))


def test_model_without_data_is_saved_once_it_has_seen_an_input(backend, path):
    q, x = qcore.quantize(mlp(), backend), torch.randn(4, 128)
    with pytest.raises(qcore.QcoreError, match=r"Call it once.*example_inputs="):
        qcore.save(q, path)
    assert not path.exists()
    q(x)
    assert_same(reloaded(q, path), q, x)


def test_file_is_lowered_again_for_another_backend(backend, path):
    model, data, x = Residual().eval(), batches(4, 32, 8, 8), torch.randn(2, 32, 8, 8)
    loaded = reloaded(qcore.quantize(model, "reference", calibration=data), path, backend=backend)
    assert_same(loaded, qcore.quantize(model, backend, calibration=data), x)
    assert qcore.report(reloaded(loaded, path)).backend == backend


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_kept(backend, dtype, path):
    x = torch.randn(4, 128, dtype=dtype)
    q = qcore.quantize(mlp().to(dtype), backend, calibration=[x])
    assert_same(reloaded(q, path), q, x)
    loaded = qcore.load(path, model=mlp().to(dtype))
    assert_same(loaded, q, x[0])
    assert loaded(x[0]).dtype == dtype


def test_every_kind_of_argument_survives(path):
    class Arguments(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.table = nn.Linear(8, 8), nn.Embedding(10, 8)

        def forward(self, tokens, floor=-math.inf):
            y = functional.gelu(self.layer(self.table(tokens)), approximate="tanh")
            keep = torch.ones(y.shape[1], y.shape[1], dtype=torch.bool, device="cpu").tril()
            scores = (1 - y @ y.mT * 2 / y.shape[1] + 1).masked_fill(~keep, floor)
            zeros = torch.zeros_like(y, memory_format=torch.contiguous_format)
            return scores, y.clamp(min=0.5).double(), zeros, y.max(1)[1], y.shape[1] // 2, math.inf

    q = qcore.quantize(Arguments(), "reference", calibration=[torch.randint(10, (2, 6))])
    assert_same(reloaded(q, path), q, torch.randint(10, (3, 9)))


def test_graph_alone_refuses_a_call_that_a_skeleton_serves(backend, path):
    q, unbatched = qcore.quantize(mlp(), backend, calibration=batches(4, 128)), torch.randn(128)
    with pytest.raises(qcore.QcoreError, match="model=skeleton"):
        reloaded(q, path)(unbatched)
    assert_same(qcore.load(path, model=mlp()), q, unbatched)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_partly_captured_model_loads_into_a_skeleton(backend, device, path):
    x = torch.randn(4, 5, 16)
    q = qcore.quantize(Branching(), backend, calibration=[x], exclude="head")
    q(x)
    qcore.save(q, path)
    with pytest.raises(qcore.QcoreError, match="model=skeleton"):
        qcore.load(path)
    with torch.device(device):
        skeleton = Branching()
    loaded = qcore.load(path, model=skeleton)
    assert loaded.calls == q.calls == 1
    assert_same(loaded, q, x)
    assert_same(pickle.loads(pickle.dumps(loaded)), q, -x)


def test_skeleton_is_left_as_it_was(path):
    skeleton = Branching().train()
    before = copy.deepcopy(skeleton)
    x = torch.randn(4, 5, 16)
    reloaded(qcore.quantize(Branching(), "reference", example_inputs=x), path, model=skeleton)(x)
    assert skeleton.training
    torch.testing.assert_close(skeleton.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(skeleton(x), before(x))


def test_hook_on_the_model_is_not_silently_lost(path):
    def hooked():
        model = mlp()
        model.register_forward_hook(lambda module, args, output: -output)
        return model

    x = torch.randn(4, 128)
    q = qcore.quantize(hooked(), "reference", calibration=[x])
    assert_same(reloaded(q, path, model=hooked()), q, x)
    with pytest.raises(qcore.QcoreError, match="hooks"):
        qcore.load(path)


def test_tied_weights_are_stored_once_and_stay_tied(backend, path):
    def tied():
        names = "a", "b", "float_a", "float_b"
        model = chain(**{name: nn.Linear(96, 96, bias=False) for name in names})
        model.b.weight, model.float_b.weight = model.a.weight, model.float_a.weight
        return model

    q = qcore.quantize(tied(), backend, calibration=batches(4, 96), exclude="float_*")
    loaded = reloaded(q, path, model=tied())
    matrices = [each.dtype for each in load_file(path).values() if each.dim() == 2]
    assert sorted(map(str, matrices)) == ["torch.float32", "torch.int8"]
    assert loaded.a.weight is loaded.b.weight
    assert loaded.float_a.weight is loaded.float_b.weight
    assert_same(loaded, q, torch.randn(4, 96))


def test_transposed_float_weight_is_stored_once(path):
    class Product(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(24, 40))

        def forward(self, x):
            return x @ self.weight

    x = torch.randn(4, 24)
    q = qcore.quantize(chain(only=Product()), "reference", example_inputs=x, exclude="only")
    assert_same(reloaded(q, path), q, x)
    assert len(load_file(path)) == 1


def test_siblings_still_share_their_smoothing(backend, path):
    class Siblings(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = conv(), conv()

        def forward(self, x):
            return self.left(x), self.right(x)

    model, spread = Siblings(), torch.logspace(-1, 1, 32).view(32, 1, 1)
    model.left.weight /= spread
    model.right.weight /= spread
    data = [x * spread for x in batches(4, 32, 8, 8)]
    q = qcore.quantize(model, backend, calibration=data)
    loaded = reloaded(q, path, model=model)
    left, right = (each.weight.weight.input_multiplier for each in (loaded.left, loaded.right))
    assert left is right is not None
    assert_same(loaded, q, data[0])


def test_any_operator_can_read_an_int8_weight(backend, path):
    model, tokens = chain(table=nn.Embedding(16, 16), head=nn.Linear(16, 16)), torch.arange(16)
    model.table.weight = model.head.weight
    qcore.save(qcore.quantize(model, backend, example_inputs=tokens), path)
    with editing(path) as (document, _):
        lookup, linear = document["parts"][""]["nodes"]
        lookup["args"]["weight"] = linear["args"]["weight"]
    assert_tracks(reloaded(qcore.load(path), path)(tokens), model(tokens))


def test_saving_what_was_loaded_gives_the_same_bytes(path):
    q = qcore.quantize(convnet(), "reference", calibration=batches(4, 32, 8, 8))
    loaded = reloaded(q, path, model=convnet())
    first = path.read_bytes()
    qcore.save(loaded, path)
    assert path.read_bytes() == first


def test_loaded_model_does_not_depend_on_its_file(path):
    x = torch.randn(4, 128)
    q = qcore.quantize(mlp(), "reference", calibration=[x])
    loaded = reloaded(q, path)
    with path.open("r+b") as stream:
        stream.write(bytes(path.stat().st_size))
    assert_same(loaded, q, x)


def test_loading_imports_no_compiler(backend, path):
    qcore.save(qcore.quantize(Residual().eval(), backend, calibration=batches(4, 32, 8, 8)), path)
    script = f"""
        import sys
        qcore.load({path.name!r})
        result = sorted({{"sympy", "torch._dynamo"}} & sys.modules.keys())
    """
    assert run_fresh(script, path.parent) == []
