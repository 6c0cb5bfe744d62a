// Pooling, resizing and padding, from tables of the pixels that each output reads.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

QCORE_INLINE Span taps_of(const Taps& taps, Size position) {
  return {taps.first[position], taps.first[position + 1]};
}

// Each function below does the outputs `xs` of line `y`. The first of them is row `row`.
template <bool kBytes>
void select_line(const Resample& step, Task& task, Size sample, Size y, Span xs, Size row) {
  constexpr Size kWidth = kBytes ? kVectorBytes : kLanes, kItem = kBytes ? 1 : 4;
  const Span lines = taps_of(step.y, y);
  const Taps across = step.x;
  const Size* const line_offsets = step.y.offsets;
  const Size stride = step.epilogue.output.stride;
  for (Size column = 0; column < step.columns; column += kWidth) {
    const Size count = min(kWidth, step.columns - column);
    const uint8_t* image =
        address(task, step.input.data) + sample * step.sample_stride + column * kItem;
    uint8_t* target = row_of(task, step.epilogue.output, row) + column * kItem;
    std::conditional_t<kBytes, Bytes, Floats> zero{};
    if constexpr (kBytes) {
      const auto zeros = [&](int v) {
        return round_to_ints(load<Floats>(step.input.grid.zero_point + column + v * kLanes));
      };
      zero = narrow(zeros(0), zeros(1), zeros(2), zeros(3));
    }
    for (Size x = xs.begin; x < xs.end; ++x, target += stride) {
      const Span taps = taps_of(across, x);
      auto largest = zero;
      if (lines.size() && taps.size()) {
        if constexpr (kBytes) {
          largest = Bytes{};
        } else {
          largest = splat(-__builtin_inff());
        }
      }
      for (Size line = lines.begin; line < lines.end; ++line) {
        for (Size tap = taps.begin; tap < taps.end; ++tap) {
          const uint8_t* source = image + line_offsets[line] + across.offsets[tap];
          if constexpr (kBytes) {
            largest = max(largest, load<Bytes>(source));
          } else {
            const Floats values = load_floats(source, count);
            largest = values != values ? values : max(largest, values);
          }
        }
      }
      store_bytes<kVectorBytes>(target, (Bytes)largest, count * kItem);
    }
  }
}

template <bool kBytes>
void average_line(const Resample& step, Task& task, Size sample, Size y, Span xs, Size row) {
  const Span lines = taps_of(step.y, y);
  const Size vectors = ceil_div(step.columns, kLanes);
  Floats* const results = reinterpret_cast<Floats*>(task.scratch);
  for (Size v = 0; v < vectors; ++v) {
    const ColumnReader<kBytes> read(task, step.input, v * kLanes,
                                    min<Size>(kLanes, step.columns - v * kLanes));
    for (Size x = xs.begin; x < xs.end; ++x) {
      const Span taps = taps_of(step.x, x);
      Floats total{};
      for (Size line = lines.begin; line < lines.end; ++line) {
        const Size offset = sample * step.sample_stride + step.y.offsets[line];
        Floats sum{};
        for (Size tap = taps.begin; tap < taps.end; ++tap) {
          sum = fma(read.at_offset(offset + step.x.offsets[tap]), splat(step.x.weights[tap]), sum);
        }
        total = fma(sum, splat(step.y.weights[line]), total);
      }
      results[(x - xs.begin) * vectors + v] = total;
    }
  }
  write_floats(task, step.epilogue, {{row, row + xs.size()}, {0, step.columns}}, results,
               vectors * kVectorBytes);
}

constexpr Size kResampledPixels = 32;

inline void run(const Resample& step, Task& task) {
  const Span rows = share(step.batch * step.y.count * step.x.count, task);
  const auto resample = step.y.weights
                            ? (step.input.is_bytes() ? average_line<true> : average_line<false>)
                            : (step.input.is_bytes() ? select_line<true> : select_line<false>);
  for (Size row = rows.begin; row < rows.end;) {
    const Size line = row / step.x.count, x = row % step.x.count;
    const Size width = min(min(step.x.count - x, rows.end - row), kResampledPixels);
    resample(step, task, line / step.y.count, line % step.y.count, {x, x + width}, row);
    row += width;
  }
}

}  // namespace qcore::QCORE_ISA
