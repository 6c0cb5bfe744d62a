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
          largest = splat(-kInfinity);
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

template <int kVectors, bool kBytes>
void average_block(const Resample& step, Task& task, Size sample, Size y, Size first_x, Block block,
                   Rows<kVectors, kBytes> image) {
  const auto dequantize = Affine<kVectors>::dequantizing(step.input.grid, block.columns.begin);
  const Span lines = taps_of(step.y, y);
  Floats values[kBlockRows][kVectors];
  for (Size x = 0; x < block.rows.size(); ++x) {
    const Span taps = taps_of(step.x, first_x + x);
    Floats sums[kVectors]{};
    for (Size line = lines.begin; line < lines.end; ++line) {
      for (Size tap = taps.begin; tap < taps.end; ++tap) {
        const Size offset =
            sample * step.sample_stride + step.y.offsets[line] + step.x.offsets[tap];
        const Floats weight = splat(step.y.weights[line] * step.x.weights[tap]);
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[v] = fma(dequantize(v, image.at_offset(offset, v)), weight, sums[v]);
      }
    }
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) values[x][v] = sums[v];
  }
  finish<kVectors>(task, step.epilogue, block, values[0], !kBytes);
}

inline void average_line(const Resample& step, Task& task, Size sample, Size y, Span xs, Size row) {
  for_each_block({row, row + xs.size()}, step.columns, [&](auto vectors, Block block) {
    with_rows<vectors>(task, step.input, {{0, 0}, block.columns}, [&](auto image) {
      average_block(step, task, sample, y, xs.begin + block.rows.begin - row, block, image);
    });
  });
}

inline void run(const Resample& step, Task& task) {
  const Span rows = share(step.batch * step.y.count * step.x.count, task);
  const auto resample = step.y.weights
                            ? average_line
                            : (step.input.is_bytes() ? select_line<true> : select_line<false>);
  for (Size row = rows.begin; row < rows.end;) {
    const Size line = row / step.x.count, x = row % step.x.count;
    const Size width = min(step.x.count - x, rows.end - row);
    resample(step, task, line / step.y.count, line % step.y.count, {x, x + width}, row);
    row += width;
  }
}

}  // namespace qcore::QCORE_ISA
