// Float images to uint8: from separate planes, and on scales that are found at run time.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/rows.h"

namespace qcore::QCORE_ISA {

template <int kChannels>
void quantize_planes(const QuantizePlanes& step, Task& task, Size sample, Span pixels) {
  const float* planes = address<float>(task, step.input) + sample * kChannels * step.pixels;
  uint8_t* target = row_of(task, step.output, sample * step.pixels + pixels.begin);
  Floats inverse_scale[kChannels], zero_point[kChannels];
  for (int c = 0; c < kChannels; ++c) {
    inverse_scale[c] = splat(step.output.grid.inverse_scale[c]);
    zero_point[c] = splat(step.output.grid.zero_point[c]);
  }
  const Size plane_size = step.pixels;
  FiniteCheck check;
  for (Size pixel = pixels.begin; pixel < pixels.end;
       pixel += kLanes, target += kChannels * kLanes) {
    const Size count = min<Size>(kLanes, pixels.end - pixel);
    Ints words{};
    QCORE_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const Floats values = load_floats(planes + c * plane_size + pixel, count);
      check.add(values);
      words |= round_to_steps(values, inverse_scale[c], zero_point[c]) << (8 * c);
    }
    store_bytes<kChannels * kLanes>(target, first_bytes<kChannels>(words), kChannels * count);
  }
  check.report(task);
}

inline void run(const QuantizePlanes& step, Task& task) {
  const Span rows = share(step.batch * step.pixels, task);
  for (Size sample = rows.begin / step.pixels; sample * step.pixels < rows.end; ++sample) {
    const Size first = sample * step.pixels;
    const Span pixels{max<Size>(rows.begin - first, 0), min(rows.end - first, step.pixels)};
    with_constant<1, 4>(step.channels, [&](auto channels) {
      quantize_planes<channels>(step, task, sample, pixels);
    });
  }
}

// Fills per-channel tables for one sample. `scales` gets what the reading layer needs, if not null.
inline void fit_sample(const QuantizeSamples& step, Task& task, Size sample, float* factors,
                       float* zero_points, void* scales) {
  const Size padded = round_up(step.columns, kVectorBytes);
  const auto bounds_at = [&](Size column) {
    Floats low{}, high{};
    for (Size part = 0; part < step.parts && column < step.columns; ++part) {
      const Size row = 2 * (sample * step.parts + part),
                 count = min<Size>(kLanes, step.columns - column);
      low = min(low, load_floats(row_of<float>(task, step.bounds, row) + column, count));
      high = max(high, load_floats(row_of<float>(task, step.bounds, row + 1) + column, count));
    }
    const Floats multiplier = load<Floats>(step.multiplier + column);
    return std::pair(low * multiplier, high * multiplier);
  };
  Floats lowest{}, highest{};
  for (Size column = 0; column < padded && !step.per_channel; column += kLanes) {
    const auto [low, high] = bounds_at(column);
    lowest = min(lowest, low), highest = max(highest, high);
  }
  const Fit overall(splat(min_of(lowest)), splat(max_of(highest)));
  if (scales && !step.per_channel) static_cast<RowScale*>(scales)[sample] = overall.lane(0);
  FiniteCheck check;
  for (Size column = 0; column < padded; column += kLanes) {
    const Fit fit = step.per_channel ? std::make_from_tuple<Fit>(bounds_at(column)) : overall;
    check.add(fit.scale);
    store(factors + column, fit.inverse_scale * load<Floats>(step.multiplier + column));
    store(zero_points + column, fit.zero_point);
    if (scales && step.per_channel) {
      store(static_cast<float*>(scales) + 2 * sample * padded + column, fit.scale);
      store(static_cast<float*>(scales) + (2 * sample + 1) * padded + column, fit.zero_point);
    }
  }
  check.report(task);
}

inline void run(const QuantizeSamples& step, Task& task) {
  const Span rows = share(step.batch * step.rows, task);
  float* const factors = reinterpret_cast<float*>(task.scratch);
  float* const zero_points = factors + round_up(step.columns, kVectorBytes);
  const Matrix output{step.output.data, step.output.stride, {factors, factors, zero_points}};
  for (Size row = rows.begin; row < rows.end;) {
    const Size sample = row / step.rows, end = min((sample + 1) * step.rows, rows.end);
    fit_sample(step, task, sample, factors, zero_points,
               row % step.rows ? nullptr : address(task, step.scales));
    write_rows(task, step.input, output, {row, end}, step.columns, nullptr, nullptr);
    row = end;
  }
}

}  // namespace qcore::QCORE_ISA
