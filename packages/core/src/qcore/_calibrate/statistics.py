"""A few running numbers per channel, and the range that follows from them."""

import torch

from qcore._ir.graph import Range

# Beyond this a tensor holds a mask's stand-in for infinity, not a measurement.
_LARGEST_MEASUREMENT = 1e15
# With fewer in each channel, a tensor gets no range, and its readers find scales at run time.
_FEWEST_VALUES = 8
_TYPICAL_DEVIATIONS = 3.0
_UNSEEN_DEVIATIONS = 5.0
_OUTLIER_DEVIATIONS = 32.0
_LEAP_QUANTILE = 0.95
_LARGEST_LEAP = 3.0


class Statistics:
    def __init__(self, axis: int | None) -> None:
        self.axis = axis
        self.count = 0
        self.low = self.high = self.mean = self.mean_square = torch.zeros(1, dtype=torch.float32)
        self._records = torch.zeros(2, 1, dtype=torch.float32)
        """Per channel, the peak magnitudes of the two samples with the highest."""

    @property
    def usable(self) -> bool:
        extreme = torch.maximum(-self.low, self.high).max()
        return self.count >= _FEWEST_VALUES and bool(extreme < _LARGEST_MEASUREMENT)

    def update(self, tensor: torch.Tensor) -> None:
        if tensor.numel() == 0:
            return
        if self.count and self.axis is not None and tensor.shape[self.axis] != len(self.low):
            self._merge_channels()
        rows = tensor.reshape(1, 1, -1) if self.axis is None else _around(tensor, self.axis)
        count = rows.shape[0] * rows.shape[2]
        lows, highs = rows.amin(2), rows.amax(2)
        low, high = lows.amin(0), highs.amax(0)
        peaks = torch.cat([self._records.expand(2, len(low)), torch.maximum(-lows, highs)])
        self._records = peaks.topk(2, dim=0).values
        self.low = torch.minimum(self.low, low) if self.count else low
        self.high = torch.maximum(self.high, high) if self.count else high
        self.count += count
        share = count / self.count
        self.mean = self.mean.lerp(rows.mean((0, 2)), share)
        squares = torch.linalg.vector_norm(rows, dim=2).square().sum(0)
        self.mean_square = self.mean_square.lerp(squares / count, share)

    def range(self) -> Range:
        """What a fixed scale should cover: less than a freak value, more than a small sample."""
        deviation, headroom = self._deviation(), self._headroom()
        # The loudest channel sets the bar, as a quiet one's rare peaks are often its signal.
        outlier = _OUTLIER_DEVIATIONS * deviation.max()

        def reach(seen: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
            seen = torch.minimum(seen, mean + outlier).clamp(min=0)
            unseen = torch.maximum(seen * headroom, mean + _UNSEEN_DEVIATIONS * deviation)
            # A channel that never fired says nothing about its range.
            unseen = unseen.where((self.high != 0) | (self.low != 0), seen.max())
            return unseen.clamp(max=seen.max())

        return Range(-reach(-self.low, -self.mean), reach(self.high, self.mean), self.axis)

    def typical_range(self) -> Range:
        """What a scale found for a single row usually has to cover."""
        spread = _TYPICAL_DEVIATIONS * self._deviation()
        low = torch.maximum(self.mean - spread, self.low).clamp(max=0)
        return Range(low, torch.minimum(self.mean + spread, self.high).clamp(min=0), self.axis)

    def _headroom(self) -> float:
        """How far new data may exceed a channel's record, going by the leaps to those records.

        Early layers fire alike for all inputs. Late ones have channels for things that
        calibration barely showed, and those need nearly the range of the whole tensor.
        """
        record, runner_up = self._records
        leaps = (record / runner_up)[runner_up > 0]
        leap = min(float(leaps.quantile(_LEAP_QUANTILE)), _LARGEST_LEAP) if len(leaps) else 2.0
        return leap**leap

    def _deviation(self) -> torch.Tensor:
        return (self.mean_square - self.mean**2).clamp(min=0).sqrt()

    def _merge_channels(self) -> None:
        self.axis, self.count = None, self.count * len(self.low)
        self._records = self._records.amax(1, True)
        self.low, self.high = self.low.amin(0, True), self.high.amax(0, True)
        self.mean, self.mean_square = self.mean.mean(0, True), self.mean_square.mean(0, True)


def _around(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return tensor.reshape(tensor.shape[:axis].numel(), tensor.shape[axis], -1)
