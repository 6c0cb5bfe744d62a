"""Whole networks become one native program, which gives the same on every path and thread count."""

import copy
import multiprocessing
import platform

import pytest
import torch
from torch import nn

import qcore
import qcore_onednn
from qcore_onednn import _native
from support.checks import assert_int8, assert_tracks
from support.models import batches, conv
from support.networks import NETWORKS
from support.processes import exit_with_comparison


def quantized(name, calibrated=True):
    torch.manual_seed(0)
    build, shape = NETWORKS[name]
    model, data = build().eval(), batches(*shape)
    options = {"calibration": data} if calibrated else {"example_inputs": data[0]}
    return model, qcore.quantize(model, backend="onednn", **options), torch.randn(shape)


def torch_operators(q, x):
    q(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        q(x)
    return [event.name for event in profile.events()]


@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
@pytest.mark.parametrize("name", NETWORKS)
def test_network_is_one_program_with_one_answer(name, calibrated, monkeypatch):
    model, q, x = quantized(name, calibrated)
    output, has_attention = q(x), name == "windowed"
    assert_tracks(output, model(x))
    assert_int8(q, 0.8 if has_attention else 0.99)
    assert torch_operators(q, x) == []
    assert torch.equal(q(x[1:]), output[1:])

    monkeypatch.setattr("qcore_onednn.native.plan._CYCLES_PER_TASK", 1)
    for kernels, threads in zip(_native.supported_kernels(), (2, 3, 16, 7), strict=False):
        monkeypatch.setenv("QCORE_MAX_ISA", kernels.name)
        torch.set_num_threads(threads)
        assert qcore_onednn.instruction_set() == kernels.name
        # The last bits of attention depend on the width of the vectors.
        torch.testing.assert_close(copy.deepcopy(q)(x), output, rtol=0, atol=3e-3 * has_attention)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN's int8 operators need x86")
@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
def test_library_side_gives_the_same(calibrated, monkeypatch):
    _, native, x = quantized("inverted_residual", calibrated)
    monkeypatch.setenv("QCORE_ONEDNN_KERNELS", "library")
    q = copy.deepcopy(native)
    assert_tracks(q(x), native(x))
    assert "onednn::qconv_pointwise" in torch_operators(q, x)
    assert not qcore_onednn.profile(q, x)


@pytest.mark.parametrize("variable", ["QCORE_MAX_ISA", "QCORE_ONEDNN_KERNELS"])
def test_misspelt_setting_is_refused(variable, monkeypatch):
    monkeypatch.setenv(variable, "avx3")
    with pytest.raises(qcore.QcoreError, match=variable):
        qcore.quantize(nn.Linear(4, 4), backend="onednn")


def test_dense_block_copies_each_part_once():
    _, q, x = quantized("densely_connected")
    copies = [step for step in qcore_onednn.profile(q, x) if step.name == "1.cat"]
    assert [step.shape.split("x")[1] for step in copies] == ["24", "16", "16", "16"]


def test_layer_with_run_time_scales_rounds_for_the_next_one():
    model = nn.Sequential(nn.Conv2d(16, 16, 1), nn.SiLU(), nn.Conv2d(16, 16, 3)).eval()
    data = batches(2, 16, 30, 30)
    data[0][0, :, 0, 0] = 2000  # No fixed scale serves this.
    model[0].weight[:, 0] -= model[0].weight.sum(1)
    q, x = qcore.quantize(model, "onednn", calibration=data), data[1]
    assert_tracks(q(x), model(x))
    assert_int8(q)
    kernels = [step.kernel for step in qcore_onednn.profile(q, x)]
    assert kernels == ["Transpose", "QuantizeRows", "Conv", "Conv", "Transpose"]


@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
def test_op_that_a_kernel_refuses_leaves_the_layers_native(calibrated):
    refused = nn.MaxPool2d((1, 2))  # Of a single image without a batch axis.
    first, second, third = (nn.Conv1d(32, 32, 3) for _ in range(3))
    model = nn.Sequential(first, refused, second, nn.ReLU(), refused, third).eval()
    data = batches(2, 32, 40)
    q = qcore.quantize(model, "onednn", calibration=data if calibrated else None)
    for x in (data[0], torch.randn(1, 32, 29)):
        assert_tracks(q(x), model(x))
        assert sum(bool(step.multiply_adds) for step in qcore_onednn.profile(q, x)) == 3


@pytest.mark.parametrize("pad", [nn.ConstantPad2d(1, 0.5), nn.ZeroPad3d((1, 1, 1, 1, 1, -1))])
def test_report_says_which_pads_run_in_torch(pad):
    model, x = nn.Sequential(conv(), pad, conv()).eval(), torch.randn(2, 32, 6, 6)
    q = qcore.quantize(model, "onednn", example_inputs=x)
    assert_tracks(q(x), model(x))
    assert [layer.kernel.split()[0] for layer in qcore.report(q).layers] == [
        "native",
        "torch",
        "native",
    ]


def test_profile_accounts_for_every_layer():
    _, q, x = quantized("residual")
    steps = [step for step in qcore_onednn.profile(q, x) if step.multiply_adds]
    layers = [layer for layer in qcore.report(q).layers if layer.multiply_adds]
    assert [(s.name, s.multiply_adds) for s in steps] == [(s.name, s.multiply_adds) for s in layers]
    assert all(step.seconds > 0 for step in steps)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_process_gives_the_same_after_threads_have_run(method):
    torch.set_num_threads(2)
    _, q, x = quantized("residual")
    context = multiprocessing.get_context(method)
    worker = context.Process(target=exit_with_comparison, args=(q, x, q(x).tolist()), daemon=True)
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0


def encoder():
    layer = nn.TransformerEncoderLayer(48, 4, 96, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "without_data"])
@pytest.mark.parametrize("name", [*NETWORKS, "encoder"])
def test_large_batch_in_chunks_gives_what_its_samples_give_alone(name, calibrated, monkeypatch):
    monkeypatch.setitem(NETWORKS, "encoder", (encoder, (3, 40, 48)))
    monkeypatch.setattr("qcore_onednn.native.program._ROWS_PER_CHUNK", 1)
    model, q, x = quantized(name, calibrated)
    x = torch.randn(12, *x.shape[1:])
    alone = torch.cat([q(sample[None]) for sample in x])
    assert_tracks(alone, model(x))
    for threads in (1, 2, 3, 6):
        torch.set_num_threads(threads)
        assert torch.equal(q(x), alone)
