"""Move the spread between input channels into the weights, where that lowers the noise."""

from collections.abc import Sequence

import torch

from qcore._calibrate.statistics import Statistics
from qcore._weights.quantized import WEIGHT_MAX

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
# A multiplier costs some engines a pass in float, and fits the calibration data a little.
_WORTHWHILE_NOISE_RATIO = 0.5


def choose_multiplier(
    weights: Sequence[torch.Tensor], statistics: Statistics, per_row: bool
) -> torch.Tensor | None:
    """One factor per channel of a tensor that all of `weights` read, or None to leave it."""
    expected = statistics.typical_range() if per_row else statistics.range()
    reach = torch.maximum(-expected.low, expected.high)
    if not 0 < reach.max() < torch.inf:
        return None
    # A channel that was silent in calibration may yet speak, so it is not boosted without end.
    reach = reach.clamp(min=reach.max() / 256)
    filters = [weight.reshape(*weight.shape[:2], -1) for weight in weights]
    peaks = [each.abs().amax(2) for each in filters]
    energy = sum(each.square().sum((0, 2)) for each in filters)
    column_peak = torch.cat(peaks).amax(0)
    column_peak = column_peak.clamp(min=column_peak.max() / 256)

    def noise(multiplier: torch.Tensor) -> float:
        """The output's squared error, up to a constant, if rounding errors are independent."""
        span = (expected.high * multiplier).max() - (expected.low * multiplier).min()
        from_inputs = (span / 255) ** 2 * (energy / multiplier**2).sum()
        input_power = (statistics.mean_square * multiplier**2).sum()
        steps = sum(
            each.shape[2] * ((peak / multiplier).amax(1) / WEIGHT_MAX).square().sum()
            for each, peak in zip(filters, peaks, strict=True)
        )
        return float(from_inputs + steps * input_power)

    candidates = [column_peak ** (1 - strength) / reach**strength for strength in _STRENGTHS]
    best: torch.Tensor = min(candidates, key=noise)
    worthwhile = noise(best) < _WORTHWHILE_NOISE_RATIO * noise(torch.ones_like(reach))
    return best / best.median() if worthwhile else None
