"""How close a backend's numbers must be."""

from collections.abc import Sequence

import torch

# Engines round in their own ways, and some can only write a float result by way of uint8.
_MAX_STEPS = 2.0
_MAX_MEAN_STEPS = 0.3


class NonconformityError(Exception):
    """Something that the backend does wrong."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise NonconformityError(problem)


def expect_same_steps(actual: torch.Tensor, reference: torch.Tensor, subject: str) -> None:
    """For one module on the reference's input. A float's step is 1/255 of the result's span."""
    _expect_same_form(actual, reference, subject)
    steps = actual.double() - reference.double()
    if reference.is_floating_point():
        steps *= 255 / (reference.max().clamp(min=0) - reference.min().clamp(max=0))
    worst, drift = steps.abs().max(), steps.mean().abs()
    expect(worst <= _MAX_STEPS, f"{subject} is up to {worst:.1f} steps off its reference module")
    expect(drift <= _MAX_MEAN_STEPS, f"{subject} is {drift:.2f} steps off on average")


def expect_close(
    outputs: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor], min_db: float, subject: str
) -> None:
    """For a whole model, through which one step's difference spreads."""
    for actual, expected in zip(outputs, wanted, strict=True):
        _expect_same_form(actual, expected, subject)
        ratio = 20 * (expected.norm() / (actual - expected).norm()).log10()
        expect(ratio >= min_db, f"{subject}: {ratio:.1f} dB of signal to noise, under {min_db}")


def are_equal(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> bool:
    return all(map(torch.equal, first, second))


def _expect_same_form(actual: torch.Tensor, expected: torch.Tensor, subject: str) -> None:
    got, wanted = (f"{each.dtype}{list(each.shape)}" for each in (actual, expected))
    expect(got == wanted, f"{subject} returns {got}, not {wanted}")
