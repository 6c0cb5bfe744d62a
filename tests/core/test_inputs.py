"""What users pass as a model and as data works, or is refused with its cause."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, TensorDataset

import qcore
from support.checks import assert_int8, assert_layers, assert_tracks
from support.models import batches, chain, conv, convnet, mlp


def check(model, x, share=0.99, **options):
    q = qcore.quantize(model, backend="onednn", **options)
    assert_tracks(q(x), model(x))
    assert_int8(q, share)
    return q


class WithOptions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(128, 64)

    def forward(self, x, mask=None):
        return self.layer(x) if mask is None else self.layer(x) * mask


def labelled_loader():
    return DataLoader(TensorDataset(torch.randn(70, 128), torch.randint(9, (70,))), batch_size=32)


@pytest.mark.parametrize("model", [mlp, WithOptions])
@pytest.mark.parametrize(
    "calibration",
    [
        pytest.param(labelled_loader, id="labelled_loader"),
        pytest.param(lambda: (torch.randn(rows, 128) for rows in (1, 40, 7)), id="generator"),
        pytest.param(lambda: [[x] for x in batches(32, 128)], id="lists"),
    ],
)
def test_forms_of_calibration(model, calibration):
    check(model().eval(), torch.randn(5, 128), calibration=calibration())


def test_mapping_with_labels_the_model_does_not_take():
    data = [{"x": x, "label": torch.zeros(32)} for x in batches(32, 128)]
    check(WithOptions().eval(), torch.randn(5, 128), calibration=data)


@pytest.mark.parametrize(
    ("calibration", "cause"),
    [
        (torch.zeros(4, 128), r"calibration=\[batch\]"),
        (["text"], "batch 0 is a str"),
        ([torch.ones(4, 128), torch.ones(0, 128)], "batch 1 is empty"),
        ([torch.ones(4, 128), torch.full((4, 128), torch.inf)], "batch 1 is not finite"),
        ([torch.ones(4, 100)], "fails on calibration batch 0"),
        ([torch.ones(4, 128), torch.ones(4, 128), torch.ones(4, 100)], "calibration batch 2"),
    ],
)
def test_bad_calibration_is_refused(calibration, cause):
    with pytest.raises(qcore.QcoreError, match=cause):
        qcore.quantize(mlp(), backend="onednn", calibration=calibration)


def with_nan():
    model = mlp()
    model.last.weight[0, 0] = torch.nan
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: mlp().state_dict(), "must be a torch.nn.Module"),
        (lambda: chain(inner=qcore.quantize(mlp(), "onednn")), "inner is already quantized"),
        (lambda: nn.LazyLinear(4), "not initialized"),
        (lambda: mlp().to("meta"), "is on meta"),
        (with_nan, "last.weight holds NaN"),
    ],
)
def test_bad_model_is_refused(model, cause):
    with pytest.raises(qcore.QcoreError, match=cause):
        qcore.quantize(model(), backend="onednn")


def test_model_in_train_mode_is_quantized_as_in_eval_mode_and_left_training():
    model = convnet().append(nn.Dropout()).train()
    before = copy.deepcopy(model).eval()
    q = qcore.quantize(model, backend="onednn", calibration=batches(4, 32, 8, 8)).train()

    x = torch.randn(4, 32, 8, 8)
    assert_tracks(q(x), before(x))
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert_int8(q)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_keep_their_dtype(dtype):
    data = [x.to(dtype) for x in batches(4, 32, 8, 8)]
    q = check(convnet().to(dtype), data[0], calibration=data)
    assert q(data[0]).dtype == dtype


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "parametrize",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
    ],
)
def test_parametrized_weights(parametrize):
    with torch.enable_grad():
        model = chain(first=parametrize(conv()), last=conv())
    check(model, torch.randn(2, 32, 6, 6), calibration=batches(2, 32, 6, 6))


def test_tied_weights_stay_one():
    model = chain(first=nn.Linear(64, 64), act=nn.Tanh(), last=nn.Linear(64, 64))
    model.last.weight = model.first.weight
    q = check(model, torch.randn(8, 64), calibration=batches(32, 64))
    assert q.first.weight is q.last.weight


def test_unbatched_and_empty_inputs():
    model = chain(first=conv(), act=nn.ReLU(), last=conv())
    q = check(model, torch.randn(32, 6, 6), calibration=batches(2, 32, 6, 6))
    assert q(torch.randn(0, 32, 6, 6)).shape == (0, 32, 6, 6)
    check(model, torch.randn(3, 32, 6, 6), calibration=batches(32, 6, 6))


@pytest.mark.parametrize(
    "x", [torch.ones(2, 31, 8, 8), torch.ones(2, 32, 2, 2), torch.ones(2, 32, 8, 8).long()]
)
def test_input_that_the_float_model_rejects_is_rejected(backend, x):
    model = chain(only=nn.Conv2d(32, 32, 3))
    q = qcore.quantize(model, backend=backend, calibration=batches(2, 32, 8, 8))
    with pytest.raises(RuntimeError):
        q(x)


@pytest.mark.parametrize("entry", ["block", "block.*", "*.first", nn.Conv2d])
def test_exclusions(entry):
    model = chain(block=chain(first=conv()), flatten=nn.Flatten(), head=nn.Linear(32 * 16, 64))
    q = check(model, torch.randn(4, 32, 4, 4), share=0.1, exclude=[entry])
    assert_layers(q, "float", "block.first")
    assert_layers(q, "int8", "head")
    assert torch.equal(q.block.first.weight, model.block.first.weight)


def test_constant_calibration_leaves_the_scales_to_run_time():
    check(convnet(), torch.randn(2, 32, 8, 8), calibration=[torch.zeros(2, 32, 8, 8)])


@pytest.mark.parametrize("calibrated", [True, False])
def test_default_dtype_of_double(backend, calibrated):
    torch.set_default_dtype(torch.float64)
    try:
        for model, x in [
            (convnet(), torch.randn(2, 32, 8, 8)),
            (convnet().float(), torch.randn(2, 32, 8, 8).float()),
        ]:
            q = qcore.quantize(model, backend, calibration=[x] if calibrated else None)
            assert_tracks(q(x), model(x))
            assert_int8(q)
    finally:
        torch.set_default_dtype(torch.float32)


def test_offsets_of_bags_are_not_taken_for_labels():
    model, batch = nn.EmbeddingBag(50, 16), (torch.arange(20), torch.tensor([0, 4, 9]))
    q = qcore.quantize(model, backend="reference", calibration=[batch])
    assert_tracks(q(*batch), model(*batch))
