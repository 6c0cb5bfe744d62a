"""Attention, norms and lookups agree with torch, on every path."""

import pytest
import torch

from qcore._weights.quantized import QuantizedWeight
from qcore.plugins import Epilogue, Lookup, NonFiniteError, Operation
from support.kernels import assert_matches, run_native


def attention(**options):
    defaults = {
        "attn_mask": None,
        "dropout_p": 0.0,
        "is_causal": False,
        "scale": None,
        "enable_gqa": False,
    }
    return Operation(
        name="", op="attention", inputs=(None,) * 3, options=defaults | options, epilogue=Epilogue()
    )


def heads(tokens, width, count=3):
    """With tokens outermost, as a projection leaves them."""
    return torch.randn(2, tokens, count, width).transpose(1, 2)


def check_attention(module, *inputs):
    for threads in (1, 4, 16):
        torch.testing.assert_close(
            run_native(module, *inputs, threads=threads), module(*inputs), rtol=0, atol=5e-3
        )


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_at_the_edges_of_its_tiles(isa, is_causal):
    sizes = [
        (1, 1, 1, 1),
        (1, 40, 8, 8),
        (7, 5, 20, 33),
        (17, 33, 32, 32),
        (70, 65, 64, 80),
        (6, 197, 130, 16),
    ]
    for queries, keys, width, value_width in sizes:
        inputs = heads(queries, width), heads(keys, width), heads(keys, value_width)
        check_attention(attention(is_causal=is_causal), *inputs)


def padding():
    return (torch.arange(37) < torch.tensor([37, 5])[:, None]).view(2, 1, 1, 37)


MASKS = {
    "right_padding": padding,
    "left_padding": lambda: padding().flip(-1),
    "scattered": lambda: torch.rand(2, 3, 21, 37) < 0.5,
    "whole_rows": lambda: torch.rand(21, 1) < 0.5,
    "lowest_float": lambda: torch.zeros(2, 1, 21, 37).masked_fill(~padding(), torch.finfo().min),
    "infinite": lambda: torch.zeros(21, 37).masked_fill(torch.rand(21, 1) < 0.5, -torch.inf),
    "all_lowest": lambda: torch.full((21, 37), torch.finfo().min),
    "bias": lambda: 3 * torch.randn(1, 3, 37, 21).mT,
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(isa, mask):
    check_attention(attention(attn_mask=MASKS[mask]()), heads(21, 24), heads(37, 24), heads(37, 24))


def test_attention_with_shared_keys_and_sharp_scores(isa):
    inputs = heads(9, 16, count=6), heads(9, 16, count=2), heads(9, 16, count=2)
    check_attention(attention(enable_gqa=True, scale=2.0), *inputs)


def test_attention_at_its_largest_sums_does_not_overflow(isa):
    check_attention(attention(), *[torch.ones(1, 1, 600, 128)] * 3)


@pytest.mark.parametrize("place", range(3))
def test_attention_never_rounds_a_nan(isa, place):
    inputs = [heads(5, 8) for _ in range(3)]
    inputs[place][1, 2, 4, 7] = torch.nan
    with pytest.raises(NonFiniteError):
        run_native(attention(), *inputs)


@pytest.mark.parametrize("columns", [2, 15, 32, 33, 100, 384])
def test_norms(isa, columns):
    shared = {"normalized_shape": [columns], "weight": torch.randn(columns)}
    layer_norm = shared | {"bias": torch.randn(columns), "eps": 1e-5, "cudnn_enable": False}
    for op, options in (("layer_norm", layer_norm), ("rms_norm", shared | {"eps": None})):
        module = Operation(name="", op=op, inputs=(None,), options=options, epilogue=Epilogue())
        x = torch.randn(2, 7, columns) * 20 + 5
        assert_matches(run_native(module, x, threads=3), module(x))


def test_lookup(isa):
    module = Lookup("", QuantizedWeight.of(torch.randn(50, 37)))
    indices = torch.randint(50, (3, 9))
    for each in (indices, indices.T, indices[:1].expand(4, -1), indices[:, ::2]):
        assert torch.equal(run_native(module, each, threads=2), module(each))
    for outside in (-1, 50):
        with pytest.raises(NonFiniteError):
            run_native(module, torch.tensor([3, outside]))


@pytest.mark.parametrize("shift", [-300.0, -45.0, 65.0, 300.0])
def test_attention_with_scores_whose_powers_overflow(isa, shift):
    module = attention(attn_mask=shift + torch.randn(9, 20))
    check_attention(module, heads(9, 16), heads(20, 16), heads(20, 16))


def test_attention_with_keys_that_share_a_large_part(isa):
    inputs = heads(21, 40) + 3, heads(37, 40) / 3 + 5, heads(37, 40)
    actual = run_native(attention(), *inputs)
    torch.testing.assert_close(actual, attention()(*inputs), rtol=0, atol=1e-2)


@pytest.mark.parametrize("samples", [(), (2, 3), (2, 1, 2)])
def test_attention_with_any_number_of_batch_axes(samples):
    module = attention(attn_mask=torch.randn(*samples[-1:], 1, 5, 5))
    check_attention(module, *torch.randn(3, *samples, 2, 5, 8))


def test_attention_spread_evenly_over_many_keys_is_unbiased(isa):
    query, key, value = (
        torch.zeros(1, 1, 2, 4),
        torch.zeros(1, 1, 9000, 4),
        torch.ones(1, 1, 9000, 4),
    )
    check_attention(attention(), query, key, value)


def test_attention_is_not_disturbed_by_huge_masked_tokens(isa):
    is_real = torch.rand(37) < 0.7
    inputs = [heads(37, 24).where(is_real[:, None], -1e7) for _ in range(3)]
    module = attention(attn_mask=is_real[None])
    actual, expected = run_native(module, *inputs), module(*inputs)
    torch.testing.assert_close(actual[:, :, is_real], expected[:, :, is_real], rtol=0, atol=5e-3)


def test_attention_to_values_of_zero(isa):
    value = heads(9, 16) * (torch.arange(9) > 3)[:, None]
    check_attention(attention(is_causal=True), heads(9, 16), heads(9, 16), value)
