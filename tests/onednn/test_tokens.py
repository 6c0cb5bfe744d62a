"""Programs for tokens give what ordinary plans give, with few plans and without the padding."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import qcore
import qcore_onednn
from qcore_onednn.native import mask_cache, plan
from qcore_onednn.native.tokens import groups, region
from support.checks import assert_int8, assert_tracks


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(48, 48) for _ in range(4))
        self.feed = nn.Sequential(nn.LayerNorm(48), nn.Linear(48, 80), nn.GELU(), nn.Linear(80, 48))

    def forward(self, x, mask, length):
        heads = (
            layer(x).view(x.shape[0], length, -1, 8).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(*heads, mask)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


MASKS = {
    "keys": lambda mask: mask.bool()[:, None, None],
    "causal": lambda mask: (mask.bool()[:, None] & (mask[:, :, None] >= 0)).tril()[:, None],
    "bias": lambda mask: (1.0 - mask[:, None, None].float()) * torch.finfo().min,
    "none": lambda mask: None,
}


def mean(x, mask):
    weights = mask.unsqueeze(-1).float()
    return (x * weights).sum(1) / weights.sum(1)


def expanded_mean(x, mask):
    weights = mask.unsqueeze(-1).expand(x.shape).float()
    return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


ENDS = {
    "all": lambda x, mask: x,
    "first": lambda x, mask: x[:, 0],
    "last": lambda x, mask: x[:, -1],
    "masked": lambda x, mask: x * mask.unsqueeze(-1).float(),
    "mean": mean,
    "expanded_mean": expanded_mean,
    "sum": lambda x, mask: x.sum(1),
    "mean_and_all": lambda x, mask: (mean(x, mask), x),
}


class Encoder(nn.Module):
    def __init__(self, mask="keys", end="mean", length=None):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 48), nn.Embedding(400, 48)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.mask, self.end, self.length = MASKS[mask], ENDS[end], length

    def forward(self, tokens, mask):
        x = tokens if tokens.is_floating_point() else self.words(tokens)
        x = x + self.places(torch.arange(x.shape[1])[None])
        for block in self.blocks:
            x = block(x, self.mask(mask), self.length or x.shape[1])
        return self.end(x, mask)


def sentences(*lengths, length=None):
    length = length or max(lengths)
    mask = torch.arange(length) < torch.tensor(lengths)[:, None]
    return torch.randint(50, mask.shape), mask.long()


def quantized(model, example=None):
    return qcore.quantize(model.eval(), "onednn", example_inputs=example or sentences(9, 5))


def kernels(q, *inputs):
    return {step.kernel for step in qcore_onednn.profile(q, *inputs)}


def assert_same(actual, expected):
    """Sums in another order can move a few 8-bit values by a step."""
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.03)


@pytest.fixture
def threads(request, monkeypatch):
    monkeypatch.setattr(plan, "_CYCLES_PER_TASK", 1)
    yield torch.set_num_threads
    torch.set_num_threads(1)


CASES = [*(("keys", end) for end in ENDS), *((mask, "mean") for mask in MASKS if mask != "keys")]


@pytest.mark.parametrize(("mask", "end"), CASES)
def test_agrees_with_ordinary_plans(mask, end, threads, monkeypatch):
    model = Encoder(mask, end)
    q = quantized(model)
    monkeypatch.setattr(region, "split", lambda nodes: None)
    ordinary = quantized(model)
    holes = sentences(20, 20, 20)
    holes[1][0, :7] = holes[1][1, 5:9] = holes[1][2, 1:] = 0
    ragged = torch.randint(1, 40, (33,)).tolist()
    calls = [sentences(1), sentences(3, length=17), sentences(*ragged), sentences(300, 2), holes]
    for count in (1, 2, 5):
        threads(count)
        for inputs in calls:
            assert_same(q(*inputs), ordinary(*inputs))
    assert_tracks(q(*calls[2]), model(*calls[2]))
    assert_int8(q, 0.8)
    assert "PackTokens" in kernels(q, *holes) - kernels(ordinary, *holes)


def test_each_path_gives_the_same(isa, threads):
    model, inputs = Encoder(), sentences(30, 1, 17, length=33)
    threads(3)
    assert_tracks(quantized(model)(*inputs), model(*inputs), per_dim=0)


def test_padding_is_not_computed():
    q = quantized(Encoder(end="first"))
    steps = qcore_onednn.profile(q, *sentences(5, 9, 4, length=300))
    assert {step.shape for step in steps if step.kernel == "Attention"} == {"1x6x32x32x8"}


def test_new_lengths_need_few_plans(monkeypatch):
    q, plans, compile_plan = quantized(Encoder()), [], plan.Plan.compile
    monkeypatch.setattr(plan.Plan, "compile", lambda *args: plans.append(0) or compile_plan(*args))
    for length in range(2, 129):
        q(*sentences(length))
    assert 1 <= len(plans) <= 3


def test_length_written_as_a_number():
    model = Encoder(length=16)
    q, inputs = quantized(model, sentences(16, 5)), sentences(16, 16, 16, 16)
    assert_tracks(q(*inputs), model(*inputs), per_dim=0)
    assert "PackTokens" in kernels(q, *inputs)


def test_wholly_masked_sample_attends_as_in_torch():
    model, inputs = Encoder("bias", "first"), sentences(0, 4, length=9)
    assert_tracks(quantized(model)(*inputs), model(*inputs), per_dim=0)


def test_bad_index_among_the_padding_raises():
    tokens, mask = sentences(3, length=9)
    tokens[0, 8] = 50
    with pytest.raises(IndexError):
        quantized(Encoder())(tokens, mask)


def test_nan_among_the_padding_comes_out():
    x, (_, mask) = torch.randn(2, 9, 48), sentences(9, 3)
    q = quantized(Encoder(), (x, mask))
    x[1, 8, 47] = torch.nan
    assert q(x, mask).isnan().all(1).tolist() == [False, True]


def test_inputs_of_any_layout():
    model, (_, mask) = Encoder(), sentences(9, 3)
    q = quantized(model, (torch.randn(2, 9, 48), mask))
    for x in (torch.randn(9, 2, 48).transpose(0, 1), torch.randn(2, 48, 9).mT):
        assert_tracks(q(x, mask.T.contiguous().T), model(x, mask), per_dim=0)
        assert "PoolTokens" in kernels(q, x, mask)


def test_mask_that_is_changed_in_place_is_read_again():
    class Viewing(Encoder):
        def forward(self, tokens, mask):
            return self.blocks[0](self.words(tokens), mask[:, None, None], tokens.shape[1])

    model, (tokens, mask) = Viewing(), sentences(9, 3)
    q, reused = quantized(model, (tokens, mask.bool())), mask.bool()
    before = q(tokens, reused)
    reused[:, 1:] = False
    assert_tracks(q(tokens, reused), model(tokens, reused), per_dim=0)
    assert torch.equal(q(tokens, mask.bool()), before)


def test_result_that_follows_from_the_mask_alone_is_the_callers_to_change():
    class Returning(Encoder):
        def forward(self, tokens, mask):
            pooled = super().forward(tokens, mask)
            return pooled, mask.float().type_as(pooled), torch.arange(3.0).type_as(pooled)

    model, inputs = Returning().eval(), sentences(9, 3)
    q = quantized(model, inputs)
    for result in q(*inputs):
        result.zero_()
    assert_tracks(q(*inputs), model(*inputs))


def test_single_column_that_meets_a_constant_row(threads):
    class Timed(Encoder):
        def __init__(self):
            super().__init__()
            self.rate, self.start = (
                nn.Parameter(torch.randn(48)),
                nn.Parameter(torch.randn(1, 1, 48)),
            )

        def forward(self, times, mask):
            return self.blocks[0](
                self.rate * times.tanh() + self.start * times, None, times.shape[1]
            )

    model = Timed()
    q = quantized(model, (torch.randn(2, 9, 1), None))
    threads(2)
    for length in (5, 1000):
        times = torch.randn(2, length, 1)
        assert_tracks(q(times, None), model(times, None))
        assert "PackTokens" in kernels(q, times, None)


@pytest.mark.parametrize("end", ["all", "sum", "first"])
def test_attention_between_two_lengths_stays_native(end):
    class Crossing(Block):
        def forward(self, x, memory):
            heads = self.query(x), self.key(memory), self.value(memory)
            mixed = functional.scaled_dot_product_attention(*(each[:, None] for each in heads))
            return ENDS[end](self.out(mixed[:, 0]), None)

    model = Crossing()
    q = quantized(model, (torch.randn(2, 5, 48), torch.randn(2, 7, 48)))
    for queries in (1, 4, 7):
        inputs = torch.randn(2, queries, 48), torch.randn(2, 7, 48)
        assert_tracks(q(*inputs), model(*inputs))
        assert "Attention" in kernels(q, *inputs)


def test_kept_masks_are_bounded():
    cache = mask_cache.MaskCache(torch.fx.symbolic_trace(lambda x: (x.repeat(1 << 17),)))
    for value in range(40):
        assert cache(torch.tensor([value]))[0][-1] == value
    assert 1 <= len(cache._results) <= 16


@pytest.mark.parametrize("count", [1, 2, 16])
def test_groups_cover_each_sample_once(count):
    for samples in (1, 2, 7, 64, 500):
        lengths = torch.randint(1, 200, (samples,)).tolist()
        found = groups.group(lengths, count)
        assert found.firsts == sorted(found.firsts)
        assert (found.firsts[0], found.firsts[-1], found.starts[-1]) == (0, samples, sum(lengths))
        assert found.most_tokens <= 256 * count + 2 * 200
