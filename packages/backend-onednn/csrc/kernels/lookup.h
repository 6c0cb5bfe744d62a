// Rows of an int8 embedding table, in float.
#pragma once

#include "kernels/common.h"

namespace qcore::QCORE_ISA {

inline void run(const Lookup& step, Task& task) {
  const Span rows = share(live_rows(step.rows, task), task);
  const Size columns = step.columns;
  for (Size row = rows.begin; row < rows.end; ++row) {
    const uint8_t* place = row_of(task, step.indices, row / step.indices_per_row);
    const Size index = load<Size>(place + row % step.indices_per_row * sizeof(Size));
    if (index < 0 || index >= step.entries) {
      task.must_repeat_in_float = true;  // Where torch raises its usual error.
      return;
    }
    const int8_t* __restrict source = step.values + index * columns;
    float* __restrict target = row_of<float>(task, step.output, row);
    const float scale = step.scales[index];
    for (Size column = 0; column < columns; ++column) target[column] = source[column] * scale;
  }
}

}  // namespace qcore::QCORE_ISA
