"""Round weights so that their errors cancel where inputs are alike.

Neighbouring pixels are similar, and activations are mostly positive, so what reaches the output is
the sum of the errors over a window and over a filter. Rounding a few weights that lie close to a
half the other way brings both sums near zero, without any data.
"""

import torch


def round_balanced(steps: torch.Tensor, limit: int) -> torch.Tensor:
    """`steps` is (outputs, inputs, *kernel), within [-limit, limit]."""
    exact = steps.reshape(*steps.shape[:2], -1)
    rounded = exact.round()
    if exact.shape[2] > 1:
        rounded -= _corrections(rounded - exact)
    # A second correction in a window would undo the first, so each offers its whole error once.
    errors = rounded - exact
    direction = _corrections(errors.sum(2))[..., None]
    rounded.scatter_add_(2, (errors * direction).argmax(2, keepdim=True), -direction)
    return rounded.clamp_(-limit, limit).to(torch.int8).reshape(steps.shape)


def _corrections(errors: torch.Tensor) -> torch.Tensor:
    """-1, 0 or 1 for each error, so that the sum over the last axis ends within a half."""
    excess = errors.sum(-1, keepdim=True).round()
    sign, count = excess.sign(), excess.abs()
    worst = (errors * sign).topk(int(count.max())).indices
    chosen = torch.arange(worst.shape[-1]) < count
    return torch.zeros_like(errors).scatter_(-1, worst, chosen * sign)
