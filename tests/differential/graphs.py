"""Seeded random models. Each is a few lines of Python, so a failure prints its own reproduction.

A step proposes an expression and need not make sure that it fits: the line is kept only if torch
accepts it at every input shape.
"""

import math
import random
import warnings

import torch
from torch import nn
from torch.nn import functional

CHANNELS = (1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 48, 65, 80)
LARGEST_TENSOR = 200_000
NAMES = {"torch": torch, "F": functional}


class RandomModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.lines, self.outputs = [], []

    def forward(self, x):
        values = {"self": self, "v0": x}
        exec("\n".join(self.lines), dict(NAMES), values)
        results = tuple(values[name] for name in self.outputs)
        return results if len(results) > 1 else results[0]

    def extra_repr(self):
        return "\n".join([*self.lines, f"return {', '.join(self.outputs)}"])


def generate(seed):
    """A model, and an input for each of several shapes."""
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        builder = Builder(seed)
        length = builder.randint(4, 14)
        while len(builder.model.lines) < length:
            is_due = len(builder.model.lines) % 4 == 1
            builder.attempt(layer if is_due and builder.random() < 0.9 else builder.choice(STEPS))
        return builder.finish(), builder.inputs


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.model = RandomModel().eval()
        axes, channels = self.choice((0, 1, 1, 2, 2, 2, 2, 2, 2, 3)), self.choice(CHANNELS)
        longest = (0, 60, 24, 8)[axes]
        self.inputs = [
            torch.randn(batch, channels, *(self.randint(5, longest) for _ in range(axes)))
            for batch in self.sample((1, 2, 3, 5), 3)
        ]
        self.runs = [{"self": self.model, "v0": x} for x in self.inputs]
        self.names = ["v0"]

    def attempt(self, step):
        source = self.names[-1] if self.random() < 0.75 else self.choice(self.names)
        name, before = f"v{len(self.names)}", set(dir(self.model))
        try:
            expression = step(self, source, self.runs[0][source].shape)
            runs = [self._replay(x, f"{name} = {expression}") for x in self.inputs]
            fits = all(_is_healthy(each[name]) for each in runs)
        except (RuntimeError, ValueError, IndexError, NotImplementedError, AssertionError):
            fits = False
        if fits:
            self.model.lines.append(f"{name} = {expression}")
            self.names.append(name)
            self.runs = runs
        else:
            for added in set(dir(self.model)) - before:
                delattr(self.model, added)

    def _replay(self, x, line):
        """From the start, as a rejected line may have written in place."""
        values = {"self": self.model, "v0": x.clone()}
        exec("\n".join([*self.model.lines, line]), dict(NAMES), values)
        return values

    def finish(self):
        text = " ".join(line.partition("=")[2] for line in self.model.lines) + " "
        words = set("".join(each if each.isalnum() else " " for each in text).split())
        unread = [name for name in self.names if name not in words]
        self.model.outputs = unread + self.sample(self.names, self.choice((0, 0, 1, 2)))
        return self.model

    def attach(self, value):
        """The expression for a new submodule or constant."""
        name = f"m{len(self.names)}_{len(dir(self.model))}"
        if isinstance(value, nn.Module):
            self.model.add_module(name, value.eval())
        else:
            self.model.register_buffer(name, value)
        return f"self.{name}"

    def flip(self):
        return self.random() < 0.5

    def per_axis(self, axes, *options):
        if self.flip():
            return (self.choice(options),) * axes
        return tuple(self.choice(options) for _ in range(axes))

    def partner(self, source, agrees):
        """An earlier value, if possible another one, whose shapes agree with the source's."""
        found = [
            name
            for name in self.names
            if name != source
            and all(agrees(run[source].shape, run[name].shape) for run in self.runs)
        ]
        return self.choice(found) if found and self.random() < 0.9 else source


def _is_healthy(value):
    """Neither dead nor exploding, so that a relative error means something."""
    fits = 2 <= value.dim() <= 5 and 4 <= value.numel() <= LARGEST_TENSOR
    return fits and 0.05 < value.std() < 10 and value.count_nonzero() > value.numel() / 8


def layer(rng, x, shape):
    if len(shape) == 2 or rng.random() < 0.1:
        return linear(rng, x, shape)
    axes, inputs = len(shape) - 2, shape[1]
    divisors = [each for each in range(1, inputs + 1) if inputs % each == 0]
    groups = rng.choice((1, 1, 1, inputs, rng.choice(divisors)))
    widths = (inputs, rng.choice(CHANNELS) if groups == 1 else groups * rng.randint(1, 3))
    kernel = rng.per_axis(axes, 1, 1, 2, 3, 3, 3, 4, 5, 7)
    options = {
        "stride": rng.per_axis(axes, 1, 1, 1, 1, 2, 2, 3),
        "dilation": rng.per_axis(axes, 1, 1, 1, 1, 2, 3),
        "padding": rng.per_axis(axes, 0, 1, 2, 3) if rng.flip() else [k // 2 for k in kernel],
        "groups": groups,
        "bias": rng.flip(),
    }
    kind = "Conv"
    if rng.random() < 0.2:
        kind = "ConvTranspose"
        options["output_padding"] = [rng.randrange(each) for each in options["stride"]]
    elif rng.random() < 0.4:
        options |= {"stride": 1, "padding": "same"}
        options["padding_mode"] = rng.choice(["zeros"] * 6 + ["reflect", "replicate", "circular"])
    module = getattr(nn, f"{kind}{axes}d")(inputs, rng.choice(widths), kernel, **options)
    nn.init.normal_(module.weight, std=(math.prod(kernel) * inputs / groups) ** -0.5)
    return f"{rng.attach(module)}({x})"


def linear(rng, x, shape):
    outputs = rng.choice((shape[-1], *CHANNELS))
    weight = torch.randn(outputs, shape[-1]) / shape[-1] ** 0.5
    if rng.random() < 0.15:
        return f"{x} @ {rng.attach(weight.t().contiguous())}"
    module = nn.Linear(shape[-1], outputs, bias=rng.flip())
    module.weight.copy_(weight)
    return f"{rng.attach(module)}({x})"


def channels_last_linear(rng, x, shape):
    return f"({linear(rng, f'{x}.movedim(1, -1)', shape[1:2])}).movedim(-1, 1)"


def reused_module(rng, x, shape):
    return f"self.{rng.choice([name for name, _ in rng.model.named_children()])}({x})"


def batch_norm(rng, x, shape):
    kind = (nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)[len(shape) - 2]
    module = kind(shape[1], affine=rng.random() < 0.8)
    module.running_mean.normal_(std=0.3)
    module.running_var.uniform_(0.5, 2)
    if module.affine:
        module.weight.uniform_(0.5, 1.5).mul_(torch.randn(shape[1]).sign())
        module.bias.normal_(std=0.3)
    return f"{rng.attach(module)}({x})"


def activation(rng, x, shape):
    in_place = f"inplace={x != 'v0' and rng.random() < 0.3}"
    return rng.choice(
        [
            *[f"F.relu({x}, {in_place})"] * 4,
            *(f"F.{name}({x}, {in_place})" for name in ("relu6", "silu", "hardswish", "elu")),
            *(f"F.{name}({x})" for name in ("hardsigmoid", "gelu", "tanh", "sigmoid")),
            f"F.leaky_relu({x}, {rng.choice((0.01, 0.2, -0.5, 2.0))}, {in_place})",
            f"F.hardtanh({x}, {rng.choice((-1.0, 0.0, 0.25))}, {rng.choice((1.0, 3.0))})",
            f"F.gelu({x}, approximate='tanh')",
            f"{x}.clamp({rng.choice(('min=-0.5', 'max=0.5', 'max=-0.1', '0, 6'))})",
        ]
    )


def pool(rng, x, shape):
    axes = len(shape) - 2
    if not axes:
        raise ValueError("There is nothing to pool.")
    kernel = rng.per_axis(axes, 1, 2, 2, 3, 3, 5)
    padding = tuple(rng.randint(0, each // 2) for each in kernel)
    window = f"{x}, {kernel}, {rng.per_axis(axes, 1, 2, 2, 3)}, {padding}, ceil_mode={rng.flip()}"
    return rng.choice(
        [
            f"F.max_pool{axes}d({window}, dilation={rng.choice((1, 1, 2))})",
            f"F.max_pool{axes}d({x}, 2)",
            f"F.avg_pool{axes}d({window}, count_include_pad={rng.flip()})",
            f"F.avg_pool{axes}d({x}, {x}.shape[2:])",
            f"F.adaptive_avg_pool{axes}d({x}, {rng.per_axis(axes, 1, 2, 3, 7)})",
            f"{x}.mean({tuple(range(2, len(shape)))}, keepdim={rng.flip()})",
            f"{x}.sum({rng.randrange(-1, len(shape))}, keepdim={rng.flip()}) / 4",
            f"{x}.norm(dim=(-1, -2), keepdim={rng.flip()}) / 8",
            f"{x}.mean({tuple(range(1, len(shape) - 1))}, keepdim={rng.flip()})",
        ]
    )


def pad(rng, x, shape):
    amounts = [rng.choice((0, 1, 1, 2, -1)) for _ in range(2 * rng.randint(1, len(shape) - 1))]
    amounts[:2] = rng.choice(([0, 0], amounts[:2]))
    mode = rng.choice(("'constant'", "'constant'", "value=0.5", "'reflect'", "'replicate'"))
    return f"F.pad({x}, {amounts}, {mode})"


def upsample(rng, x, shape):
    like = rng.partner(x, lambda a, b: len(a) == len(b))
    factor = f"scale_factor={rng.choice((2, 2, 3, 1.5, 0.5, 0.7))}"
    size = rng.choice((factor, factor, f"size={like}.shape[2:]", f"size={rng.randint(1, 12)}"))
    blend = ("linear", "bilinear", "trilinear")[len(shape) - 3]
    mode = rng.choice(("'nearest'", f"'{blend}', align_corners={rng.flip()}"))
    return f"F.interpolate({x}, {size}, mode={mode})"


def cat(rng, x, shape):
    dim = rng.choice((1, 1, 1, rng.randrange(len(shape))))

    def agrees(a, b):
        return len(a) == len(b) and (a[:dim], a[dim + 1 :]) == (b[:dim], b[dim + 1 :])

    parts = [x, *(rng.partner(x, agrees) for _ in range(rng.randint(1, 2)))]
    rng.shuffle(parts)
    return f"torch.cat([{', '.join(parts)}], {dim - len(shape) * rng.flip()})"


def growing_cat(rng, x, shape):
    parts = [x, *(rng.partner(x, lambda a, b: (a[0], a[2:]) == (b[0], b[2:])) for _ in range(3))]
    short, long = (", ".join(parts[:count]) for count in rng.sample((2, 3, 4), 2))
    return f"torch.cat([torch.cat([{short}], 1).relu(), torch.cat([{long}], 1)], 1)"


def part(rng, x, shape):
    dim = rng.choice((1, rng.randrange(len(shape))))
    bounds = rng.choice(("1:", ":-1", "::2", "1::3", "-3:", f":{shape[dim] // 2}", "1:100"))
    return rng.choice(
        [
            *[f"{x}[{':, ' * dim}{bounds}]"] * 3,
            f"{x}.chunk(2, {dim})[{rng.randrange(2)}]",
            f"{x}.split({rng.randint(1, 8)}, {dim})[{rng.choice((0, 1, -1))}]",
            f"{x}.select({dim}, {rng.choice((0, -1))})",
        ]
    )


def view(rng, x, shape):
    rank, groups = len(shape), rng.choice((2, 3, 4))
    first, second = rng.sample(range(rank), 2)
    shuffled = f"{x}.unflatten(1, ({groups}, -1)).transpose(1, 2).reshape({x}.shape)"
    return rng.choice(
        [
            f"{x}.permute({[0, *rng.sample(range(1, rank), rank - 1)]})",
            f"{x}.transpose({first}, {second})",
            f"{x}.transpose(-1, -2).contiguous()",
            f"{x}.flatten({min(first, second)}, {max(first, second)})",
            f"{x}.reshape({x}.shape[0], {groups}, -1)",
            f"{x}.unsqueeze({rng.randint(1, rank)})",
            f"{x}.squeeze({first})",
            f"{x}.unsqueeze(-1).expand(*{x}.shape, 3)",
            f"F.pixel_shuffle({x}, 2)",
            f"F.channel_shuffle({x}, {groups})",
            f"{x}.roll(({rng.randint(-9, 9)}, 1), ({first}, {rng.choice((second, -1))}))",
            shuffled,
        ]
    )


def arithmetic(rng, x, shape):
    def broadcasts(a, b):
        return all(p == q or 1 in (p, q) for p, q in zip(a[::-1], b[::-1], strict=False))

    other = rng.partner(x, broadcasts)
    forms = ["{} + {}"] * 4 + ["{} * {}", "{} * {}.sigmoid()", "torch.add({}, {}, alpha=2)"]
    forms += ["{} - {}", "torch.sub({}, {}, alpha=3)", "{0}.addcmul({0}, {1}.tanh())"]
    if x != "v0" and other != "v0":
        forms += ["{}.add_({})", "{}.mul_({}.sigmoid())"]
    return rng.choice(forms).format(*rng.sample([x, other], 2))


def with_constant(rng, x, shape):
    sizes = rng.choice(((shape[1], *[1] * (len(shape) - 2)), shape[-1:], (1,), ()))
    constant = rng.attach(torch.rand(sizes) + 0.5) if rng.flip() else rng.choice((2, -0.5, 1.5))
    forms = ("{} + {}", "{} * {}", "{1} * {0}", "{} - {}", "{1} - {0}", "{} / {}")
    return rng.choice(forms).format(x, constant)


def residual(rng, x, shape):
    conv = getattr(nn, f"Conv{max(len(shape) - 2, 1)}d")
    kernel, groups = rng.choice((1, 3, 5)), rng.choice((1, shape[1]))
    branch = rng.attach(conv(shape[1], shape[1], kernel, padding=kernel // 2, groups=groups))
    forms = ("F.relu({}({x}) + {x})", "{x} + F.silu({}({x}))", "{x} * {}({x}).sigmoid()")
    return rng.choice(forms).format(branch, x=x)


def squeeze_excite(rng, x, shape):
    gate = rng.attach(nn.Conv2d(shape[1], shape[1], 1))
    return f"{x} * F.hardsigmoid({gate}({x}.mean((2, 3), keepdim=True)))"


def float_only(rng, x, shape):
    norms = f"F.group_norm({x}, {rng.randint(1, 4)})", f"F.instance_norm({x})"
    return rng.choice((f"{x}.sin()", f"{x}.flip(1)", f"{x}.abs()", *norms))


STEPS = (
    *(layer, activation, arithmetic) * 3,
    *(batch_norm, pool, cat, part, view, residual) * 2,
    *(channels_last_linear, reused_module, pad, upsample, with_constant, squeeze_excite),
    *(growing_cat, float_only),
)
