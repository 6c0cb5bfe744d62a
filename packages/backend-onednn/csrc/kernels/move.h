// Steps that only move values: picking columns, transposing, and copying between layouts.
#pragma once

#include "kernels/lanes.h"

namespace qcore::QCORE_ISA {

template <class T>
void gather(const Gather& step, Task& task) {
  const Span rows = share(step.rows, task);
  const Size columns = step.columns;
  const Size* const indices = step.indices;
  for (Size row = rows.begin; row < rows.end; ++row) {
    const T* __restrict source = row_of<T>(task, step.input, row);
    T* __restrict target = row_of<T>(task, step.output, row);
    _Pragma("GCC unroll 4") for (Size column = 0; column < columns; ++column) target[column] =
        source[indices[column]];
  }
}

template <int kGroups>
void shuffle_bytes(const Gather& step, Task& task) {
  const Span rows = share(step.rows, task);
  const Size width = step.columns / kGroups;
  for (Size row = rows.begin; row < rows.end; ++row) {
    const uint8_t* source = row_of(task, step.input, row);
    uint8_t* target = row_of(task, step.output, row);
    for (Size column = 0; column < width; column += kLanes) {
      Ints words{};
      QCORE_UNROLL
      for (int group = 0; group < kGroups; ++group)
        words |= widen(source + group * width + column) << (8 * group);
      store_bytes<kGroups * kLanes>(target + kGroups * column, first_bytes<kGroups>(words),
                                    kGroups * min<Size>(kLanes, width - column));
    }
  }
}

inline void run(const Gather& step, Task& task) {
  if (step.input.is_bytes() && step.shuffled_groups >= 2 && step.shuffled_groups <= 4) {
    return with_constant<2, 4>(step.shuffled_groups,
                               [&](auto groups) { shuffle_bytes<groups>(step, task); });
  }
  (step.input.is_bytes() ? gather<uint8_t> : gather<float>)(step, task);
}

inline void run(const Transpose& step, Task& task) {
  const Size rows = step.rows, columns = step.columns;
  const Size down = ceil_div(rows, kLanes), across = ceil_div(columns, kLanes);
  const Span squares = share(step.batch * down * across, task);
  for (Size index = squares.begin; index < squares.end; ++index) {
    const Size start = index / (down * across) * rows * columns, inner = index % (down * across);
    const Size row = inner % down * kLanes, column = inner / down * kLanes;
    const Size height = min<Size>(kLanes, rows - row), width = min<Size>(kLanes, columns - column);
    const float* source = address<float>(task, step.input) + start + row * columns + column;
    float* target = address<float>(task, step.output) + start + column * rows + row;
    // The target is written in order, a band of its rows at a time. This fetches the next band.
    const float* ahead = target - row + kLanes * (rows + row);
    claim(reinterpret_cast<const uint8_t*>(ahead), 1, 0, 4 * kLanes * kLanes);
    Floats square[kLanes];
    QCORE_UNROLL
    for (int i = 0; i < kLanes; ++i)
      square[i] = i < height ? load_floats(source + i * columns, width) : Floats{};
    transpose(square);
    QCORE_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i < width) store_floats(target + i * rows, square[i], height);
    }
  }
}

inline void run(const Copy& step, Task& task) {
  Size total = 1;
  for (Size axis = 0; axis < step.axes; ++axis) total *= step.sizes[axis];
  const Span runs = share(total, task);
  const Size input_step = step.input_strides[0], output_step = step.output_strides[0],
             bytes = step.run;
  for (Size index = runs.begin; index < runs.end;) {
    const uint8_t* source = address(task, step.input);
    uint8_t* target = address(task, step.output);
    for (Size axis = 0, rest = index; axis < step.axes; rest /= step.sizes[axis++]) {
      source += rest % step.sizes[axis] * step.input_strides[axis];
      target += rest % step.sizes[axis] * step.output_strides[axis];
    }
    const Size count = min(step.sizes[0] - index % step.sizes[0], runs.end - index);
    const auto copy = [&](Size size) QCORE_LAMBDA {
      for (Size i = 0; i < count; ++i)
        std::memcpy(target + i * output_step, source + i * input_step, size);
    };
    if (bytes == 4 && input_step == 0 && output_step == 4) {
      const float value = load<float>(source);
      for (Size i = 0; i < count; ++i) store(target + 4 * i, value);
    } else {
      bytes == 1 ? copy(1) : bytes == 4 ? copy(4) : copy(bytes);
    }
    index += count;
  }
}

}  // namespace qcore::QCORE_ISA
