"""Models that a captured graph once answered wrongly, or could not stand for."""

import collections
import dataclasses

import pytest
import torch
from torch import nn
from torch.nn import functional

import qcore
from support.checks import assert_int8, assert_tracks, int8_patterns
from support.models import conv


class Inline(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def check(model, backend, *inputs):
    q = qcore.quantize(model, backend, calibration=inputs[:1])
    for x in inputs:
        assert_tracks(q(x), model(x))
    assert_int8(q)
    return q


def test_padding_a_sequence_lengthens_it(backend):
    model = Inline(lambda m, x: functional.pad(m.fc(x), (0, 0, 1, 2)), fc=nn.Linear(16, 16))
    check(model, backend, torch.randn(8, 5, 16))


@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)])
@pytest.mark.parametrize("axes", [(), (0,)])
def test_squeeze_drops_a_batch_of_one_and_no_other(backend, sizes, axes):
    model = Inline(lambda m, x: m.conv(x).squeeze(*axes).flatten(1), conv=conv())
    check(model, backend, *(torch.randn(size, 32, 8, 8) for size in sizes))


def test_a_weight_tied_between_a_conv_and_its_transpose(backend):
    model = Inline(lambda m, x: functional.conv_transpose2d(m.conv(x), m.conv.weight), conv=conv())
    x = torch.randn(4, 32, 8, 8)
    check(model, backend, x, x[0])


def test_a_bare_transposed_weight_serves_both_tiers(backend):
    weight = nn.Parameter(torch.randn(32, 32, 3, 3))
    model = Inline(lambda m, x: functional.conv_transpose2d(x, m.filters), filters=weight)
    x = torch.randn(4, 32, 8, 8)
    check(model, backend, x, x[0])


def test_clones_stay_apart(backend):
    model = Inline(lambda m, x: (y := m.fc(x), y.clone(), x.clone()), fc=nn.Linear(16, 16))
    x = torch.randn(4, 16)
    for name in (backend, "reference"):
        results = check(model, name, x)(x)
        assert len({each.data_ptr() for each in (x, *results)}) == 4


def test_a_lazily_negated_input(backend):
    x = torch.randn(8, 16)
    check(nn.Linear(16, 16), backend, x, torch.complex(x, x).imag, torch.complex(x, -x).conj().imag)


def test_a_dataclass_is_initialized_once(backend):
    @dataclasses.dataclass
    class Doubled:
        value: torch.Tensor
        size: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.value, self.size = 2 * self.value, 3

    model = Inline(lambda m, given: Doubled(m.fc(given.value)), fc=nn.Linear(16, 16))
    given = Doubled(torch.randn(4, 16))
    result = qcore.quantize(model, backend)(given)
    assert_tracks(result.value, model(given).value)
    assert result.size == 3


def test_a_defaultdict_as_the_result(backend):
    model = Inline(lambda m, x: collections.defaultdict(list, y=m.fc(x)), fc=nn.Linear(16, 16))
    check(model, backend, torch.randn(4, 16))


def test_a_container_that_the_model_fills(backend):
    model = Inline(lambda m, x, found: found.append(m.fc(x)), fc=nn.Linear(16, 16))
    x, found = torch.randn(4, 16), []
    qcore.quantize(model, backend)(x, found)
    assert_tracks(found, [model.fc(x)])


def test_the_order_of_free_keywords(backend):
    model = Inline(lambda m, **parts: m.fc(torch.cat([*parts.values()], 1)), fc=nn.Linear(32, 16))
    a, b = torch.randn(2, 4, 16)
    q = qcore.quantize(model, backend, example_inputs={"a": a, "b": b})
    assert_tracks(q(b=b, a=a), model(b=b, a=a))


def test_a_mask_that_broadcasts_is_captured(backend):
    model = Inline(lambda m, x, mask: m.conv(x) * mask, conv=conv())
    call = torch.randn(2, 32, 8, 8), torch.rand(2, 1, 8, 8)
    q = qcore.quantize(model, backend, calibration=[call])
    assert_tracks(q(*call), model(*call))
    assert any("mul" in layer.pattern for layer in qcore.report(q).layers)


def test_nested_same_padding_is_captured_promptly(backend):
    def forward(model, x):
        for layer in model.layers:
            height, width = (max((size + 1) // 2 * 2 + 1 - size, 0) for size in x.shape[2:])
            x = layer(functional.pad(x, (0, width, 0, height)))
        return x

    layers = nn.ModuleList(nn.Conv2d(16, 16, 3, stride=2) for _ in range(5))
    inputs = torch.randn(8, 16, 64, 64), torch.randn(1, 16, 51, 70)
    check(Inline(forward, layers=layers), backend, *inputs)


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: functional.adaptive_avg_pool1d(x.flatten(2), 1),
        lambda x: functional.adaptive_avg_pool2d(x, 1),
        lambda x: functional.adaptive_avg_pool3d(x.unsqueeze(2), 1),
        lambda x: functional.pixel_unshuffle(x, 2),
        lambda x: x.to(memory_format=torch.channels_last),
    ],
)
def test_channels_last_strides_do_not_tie_the_graph_to_a_batch_size(finish, tmp_path):
    model = Inline(lambda m, x: finish(m.fc(x).permute(0, 3, 1, 2)), fc=nn.Linear(16, 16))
    q = qcore.quantize(model, "reference", example_inputs=torch.randn(4, 6, 8, 16))
    qcore.save(q, tmp_path / "model.qcore")
    graph_alone, x = qcore.load(tmp_path / "model.qcore"), torch.randn(1, 6, 8, 16)
    assert_tracks(graph_alone(x), model(x))


def test_a_standardized_weight_is_folded(backend):
    def forward(model, x):
        weight = model.conv.weight
        rows = functional.batch_norm(weight.flatten(1)[None], None, None, training=True)
        return functional.conv2d(x, rows.reshape_as(weight)).relu()

    q = check(Inline(forward, conv=conv()), backend, torch.randn(4, 32, 8, 8))
    assert int8_patterns(q) == ["conv2d+relu"]


def test_a_batch_norm_without_running_statistics_is_captured(backend):
    model = nn.Sequential(conv(), nn.BatchNorm2d(32, track_running_stats=False)).eval()
    q = check(model, backend, torch.randn(4, 32, 8, 8), torch.randn(1, 32, 5, 9))
    assert any("rsqrt" in layer.pattern for layer in qcore.report(q).layers)
