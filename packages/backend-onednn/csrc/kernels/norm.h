// Layer norm and RMS norm, which can round each row for the next layer while it is in the cache.
#pragma once

#include "kernels/quantize.h"

namespace qcore::QCORE_ISA {

// Sums `term(column, count)` in an order that is the same for every vector width.
template <class Term>
QCORE_INLINE float sum_row(Size columns, Term term) {
  constexpr int kParts = 32 / kLanes;
  Floats sums[kParts]{};
  Size column = 0;
  for (; column + 32 <= columns; column += 32) {
    QCORE_UNROLL
    for (int part = 0; part < kParts; ++part) sums[part] += term(column + part * kLanes, kLanes);
  }
  QCORE_UNROLL
  for (int part = 0; part < kParts; ++part, column += kLanes) {
    const int32_t count = min<Size>(kLanes, columns - column);
    if (count > 0) sums[part] += lane_numbers() < count ? term(column, count) : Floats{};
  }
  QCORE_UNROLL
  for (int half = kParts / 2; half; half /= 2) {
    QCORE_UNROLL
    for (int part = 0; part < half; ++part) sums[part] += sums[part + half];
  }
  return sum_of(sums[0]);
}

inline void run(const Normalize& step, Task& task) {
  const Span rows = share(live_rows(step.rows, task), task);
  const Size columns = step.columns;
  const float *const scale = step.scale, *const bias = step.bias;
  // A few rows at a time, so that the latency of one's reductions hides behind the next one's.
  for (Size first = rows.begin; first < rows.end; first += kRowsAtOnce) {
    const Size height = min<Size>(kRowsAtOnce, rows.end - first);
    float means[kRowsAtOnce]{}, gains[kRowsAtOnce];
    const auto reader = [&](Size row) {
      return [source = row_of<float>(task, step.input, first + row), mean = means[row]](Size column,
                                                                                        Size count)
                 QCORE_LAMBDA { return load_floats(source + column, count) - mean; };
    };
    for (Size row = 0; row < height && step.centres; ++row)
      means[row] = sum_row(columns, reader(row)) / columns;
    for (Size row = 0; row < height; ++row) {
      const auto square = [read = reader(row)](Size column, Size count)
                              QCORE_LAMBDA { return read(column, count) * read(column, count); };
      gains[row] = 1 / __builtin_sqrtf(sum_row(columns, square) / columns + step.epsilon);
    }
    const Size stride = step.output.stride;
    uint8_t* const results = row_of(task, step.output, first);
    for (Size row = 0; row < height; ++row) {
      for_each_vector(columns, [&, read = reader(row), gain = gains[row]](Size column,
                                                                          Size count) QCORE_LAMBDA {
        const Floats value = fma(read(column, count) * gain, load<Floats>(scale + column),
                                 load<Floats>(bias + column));
        store_floats(results + row * stride + 4 * column, value, count);
      });
    }
    if (step.rounding.scales)
      round_rows(step.rounding, task, results, stride, {first, first + height}, columns);
  }
}

}  // namespace qcore::QCORE_ISA
