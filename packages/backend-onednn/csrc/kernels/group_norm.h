// Group norm and instance norm, which come down to a factor and a shift per channel of a sample.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

// Each channel's mean and variance, from those of the sample's parts.
inline void join_moments(const NormalizeGroups& step, const Task& task, Size sample, float* means,
                         float* variances) {
  for (Size column = 0; column < step.columns; column += kLanes) {
    const auto read = [&](Size part, int moment) {
      const float* row =
          row_of<float>(task, step.moments, 2 * (sample * step.parts + part) + moment);
      return load_floats(row + column, min<Size>(kLanes, step.columns - column));
    };
    const auto rows_in = [&](Size part) {
      return splat(share(step.rows, part, step.parts).size());
    };
    Floats mean{}, squares{};
    for (Size part = 0; part < step.parts; ++part) mean = fma(read(part, 0), rows_in(part), mean);
    mean /= float(step.rows);
    for (Size part = 0; part < step.parts; ++part) {
      const Floats distance = read(part, 0) - mean;
      squares += fma(distance * distance, rows_in(part), read(part, 1));
    }
    store(means + column, mean);
    store(variances + column, max(squares / float(step.rows), Floats{}));
  }
}

inline void fit_groups(const NormalizeGroups& step, const Task& task, Size sample, float* factors,
                       float* shifts) {
  float *const means = shifts, *const variances = factors;
  join_moments(step, task, sample, means, variances);
  const Size width = step.columns / step.groups;
  for (Size first = 0; first < step.columns; first += width) {
    double mean = 0, variance = 0;
    for (Size i = first; i < first + width; ++i) mean += means[i];
    mean /= width;
    for (Size i = first; i < first + width; ++i)
      variance += variances[i] + (means[i] - mean) * (means[i] - mean);
    const double factor = 1 / __builtin_sqrt(variance / width + step.epsilon);
    for (Size i = first; i < first + width; ++i) {
      factors[i] = step.gains ? factor * address<float>(task, step.gains)[i] : factor;
      shifts[i] = (step.biases ? address<float>(task, step.biases)[i] : 0) - mean * factors[i];
    }
  }
}

inline void run(const NormalizeGroups& step, Task& task) {
  const Span rows = share(step.batch * step.rows, task);
  float* const factors = reinterpret_cast<float*>(task.scratch);
  float* const shifts = factors + round_up(step.columns, kLanes);
  for (Size row = rows.begin; row < rows.end;) {
    const Size sample = row / step.rows, end = min((sample + 1) * step.rows, rows.end);
    fit_groups(step, task, sample, factors, shifts);
    write_rows(task, step.input, step.output, {row, end}, step.columns, factors, shifts);
    row = end;
  }
}

}  // namespace qcore::QCORE_ISA
