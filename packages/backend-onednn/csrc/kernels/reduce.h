// Sums, bounds and moments per channel, over runs of rows.
#pragma once

#include "kernels/common.h"

namespace qcore::QCORE_ISA {

// `rows` is a run of the input, and `part` its place among all runs.
inline void sum_bytes(const Reduce& step, Task& task, Span rows, Size part) {
  for (Size first = 0; first < step.columns; first += kVectorBytes) {
    const uint8_t* source = row_of(task, step.input, rows.begin) + first;
    const int vectors = ceil_div(min<Size>(step.columns - first, kVectorBytes), kLanes);
    with_constant<1, 4>(vectors, [&](auto width) {
      constexpr int kWidth = width;
      Ints sums[kWidth]{};
      for (Size row = 0; row < rows.size(); ++row) {
        QCORE_UNROLL
        for (int v = 0; v < kWidth; ++v)
          sums[v] += widen(source + row * step.input.stride + v * kLanes);
      }
      QCORE_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        const Size column = first + v * kLanes;
        const Floats zeros = load<Floats>(step.input.grid.zero_point + column) * float(rows.size());
        const Floats sum =
            (to_floats(sums[v]) - zeros) * load<Floats>(step.input.grid.scale + column);
        store_floats(row_of<float>(task, step.output, part) + column, sum,
                     min<Size>(kLanes, step.columns - column));
      }
    });
  }
}

// Goes along the rows with its results in memory, because float tensors outgrow the cache.
inline void reduce_floats(const Reduce& step, Task& task, Span rows, Size part) {
  const Size columns = step.columns, vectors = ceil_div(columns, kLanes);
  Floats* const first = reinterpret_cast<Floats*>(task.scratch);
  Floats* const second = first + vectors;
  std::memset(task.scratch, 0, 2 * vectors * kVectorBytes);
  FiniteCheck check;
  for (Size top = rows.begin; top < rows.end; top += 8) {
    const Size bottom = min(top + 8, rows.end);
    for (Size v = 0; v < vectors; ++v) {
      const auto read = [source = address(task, step.input.data) + v * kVectorBytes,
                         stride = step.input.stride,
                         count = min<Size>(kLanes, columns - v * kLanes)](Size row) {
        return load_floats(source + row * stride, count);
      };
      Floats low = first[v], high = second[v];
      if (step.statistic == Statistic::bounds) {
        for (Size row = top; row < bottom; ++row) {
          const Floats values = read(row);
          low = min(low, values), high = max(high, values);
          check.add(values);
        }
      } else if (step.statistic == Statistic::moments) {
        const Floats origin = read(rows.begin);  // Near the mean, so that no digits cancel.
        for (Size row = top; row < bottom; ++row) {
          const Floats distance = read(row) - origin;
          low += distance, high = fma(distance, distance, high);
        }
        if (bottom == rows.end) {
          const Floats mean = low / float(rows.size());
          high -= mean * low, low = mean + origin;
        }
      } else {
        for (Size row = top; row < bottom; ++row) low += read(row);
      }
      first[v] = low, second[v] = high;
    }
  }
  check.report(task);
  const bool is_pair = step.statistic != Statistic::sum;
  std::memcpy(row_of(task, step.output, is_pair ? 2 * part : part), first, 4 * columns);
  if (is_pair) std::memcpy(row_of(task, step.output, 2 * part + 1), second, 4 * columns);
}

inline void run(const Reduce& step, Task& task) {
  const Span parts = share(step.batch * step.parts, task);
  for (Size part = parts.begin; part < parts.end; ++part) {
    const Span rows = share(step.batch * step.rows, part, step.batch * step.parts);
    (step.input.is_bytes() ? sum_bytes : reduce_floats)(step, task, rows, part);
  }
}

}  // namespace qcore::QCORE_ISA
