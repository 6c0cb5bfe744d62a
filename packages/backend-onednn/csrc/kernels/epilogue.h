// The end of every kernel: an operand, an activation, and a float or uint8 store.
//
// Each is a pass of its own over a small buffer. One long chain per vector would stall the core,
// which cannot look far enough ahead to find independent work.
#pragma once

#include "kernels/activation.h"

namespace qcore::QCORE_ISA {

// Some rows, and up to four vectors of columns.
struct Block {
  Span rows, columns;
};

constexpr int kBlockVectors = 4;
constexpr int kBlockColumns = kBlockVectors * kLanes;
constexpr int kBlockRows = 32;

// Calls `body(constant number of vectors, block)` for each block of an area.
template <class Body>
QCORE_INLINE void for_each_block(Span rows, Size columns, Body body) {
  for (Size row = rows.begin; row < rows.end; row += kBlockRows) {
    for (Size column = 0; column < columns; column += kBlockColumns) {
      const Block block{{row, min(row + kBlockRows, rows.end)},
                        {column, min(column + kBlockColumns, columns)}};
      with_constant<1, kBlockVectors>(ceil_div(block.columns.size(), kLanes),
                                      [&](auto vectors) { body(vectors, block); });
    }
  }
}

// A factor and a shift for each column of a block.
template <int kVectors>
struct Affine {
  Floats factor[kVectors], shift[kVectors];

  // Null tables change nothing.
  QCORE_INLINE static Affine of(const float* factors, const float* shifts, Size column) {
    Affine affine;
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      affine.factor[v] = factors ? load<Floats>(factors + column + v * kLanes) : splat(1);
      affine.shift[v] = shifts ? load<Floats>(shifts + column + v * kLanes) : Floats{};
    }
    return affine;
  }

  QCORE_INLINE static Affine dequantizing(const Grid& grid, Size column) {
    Affine affine = of(grid.scale, grid.zero_point, column);
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) affine.shift[v] *= -affine.factor[v];
    return affine;
  }

  QCORE_INLINE Affine then(const Affine& next) const {
    Affine both;
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v)
      both.factor[v] = factor[v] * next.factor[v], both.shift[v] = next(v, shift[v]);
    return both;
  }

  QCORE_INLINE Floats operator()(int v, Floats x) const { return fma(x, factor[v], shift[v]); }
};

// The values of a block as they are stored, without their scales.
template <int kVectors, bool kBytes>
struct Rows {
  const uint8_t* first;
  Size stride, columns;

  QCORE_INLINE static Rows of(const Task& task, const Matrix& matrix, Block block) {
    return {row_of(task, matrix, block.rows.begin) + block.columns.begin * (kBytes ? 1 : 4),
            matrix.stride, block.columns.size()};
  }

  QCORE_INLINE Floats at_offset(Size bytes, int v) const {
    if constexpr (kBytes) return to_floats(widen(first + bytes + v * kLanes));
    if (v + 1 < kVectors) return load<Floats>(first + bytes + v * kVectorBytes);
    return load_floats(first + bytes + v * kVectorBytes, columns - v * kLanes);
  }

  // Blocks are read in an order that the processor cannot foresee, so floats fetch the one below.
  QCORE_INLINE Floats operator()(Size row, int v) const {
    if (!kBytes) __builtin_prefetch(first + (row + kBlockRows) * stride + v * kVectorBytes, 0, 2);
    return at_offset(row * stride, v);
  }
};

// Calls `body(rows)` with the block of a uint8 or a float matrix.
template <int kVectors, class Body>
QCORE_INLINE void with_rows(const Task& task, const Matrix& matrix, Block block, Body body) {
  if (matrix.is_bytes()) return body(Rows<kVectors, true>::of(task, matrix, block));
  body(Rows<kVectors, false>::of(task, matrix, block));
}

// Stores clamp(affine(source), low, high) on the output's grid, or in float.
template <int kVectors, bool kChecked, class Source>
[[gnu::noinline]] void write_block(Task& task, const Matrix& output, const Block& block,
                                   const Source source, const Affine<kVectors>& before, float low,
                                   float high) {
  const Size stride = output.stride, height = block.rows.size(), columns = block.columns.size();
  if (!output.is_bytes()) {
    const Affine<kVectors> affine = before;
    uint8_t* target = row_of(task, output, block.rows.begin) + 4 * block.columns.begin;
    for (Size row = 0; row < height; ++row, target += stride) {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats value = clamp(affine(v, source(row, v)), low, high);
        store_floats(target + v * kVectorBytes, value,
                     v + 1 < kVectors ? kLanes : columns - v * kLanes);
      }
    }
    return;
  }
  const auto to_grid =
      Affine<kVectors>::of(output.grid.inverse_scale, output.grid.zero_point, block.columns.begin);
  const Affine<kVectors> affine = before.then(to_grid);
  Ints lowest[kVectors];
  Floats highest[kVectors];
  QCORE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    lowest[v] = round_to_ints(clamp(to_grid(v, splat(low)), 0, 255));
    highest[v] = clamp(to_grid(v, splat(high)), 0, 255);
  }
  const Bytes floor = narrow(lowest);
  uint8_t* target = row_of(task, output, block.rows.begin) + block.columns.begin;
  FiniteCheck check;
  for (Size row = 0; row < height; ++row, target += stride) {
    Ints steps[kVectors];
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats value = source(row, v);
      if constexpr (kChecked) check.add(value);
      steps[v] = round_to_ints(min(affine(v, value), highest[v]));
    }
    store_bytes<kVectors * kLanes>(target, max(narrow(steps), floor), columns);
  }
  if constexpr (kChecked) check.report(task);
}

// Stores `rows` of a float matrix, each column times its factor and plus its shift.
inline void write_rows(Task& task, const Matrix& input, const Matrix& output, Span rows,
                       Size columns, const float* factors, const float* shifts) {
  for_each_block(rows, columns, [&](auto vectors, Block block) {
    write_block<vectors, false>(task, output, block, Rows<vectors, false>::of(task, input, block),
                                Affine<vectors>::of(factors, shifts, block.columns.begin),
                                -kInfinity, kInfinity);
  });
}

template <int kVectors>
void combine(const Task& task, const Epilogue& epilogue, const Block& block, Floats* values) {
  const auto dequantize =
      Affine<kVectors>::dequantizing(epilogue.operand.grid, block.columns.begin);
  with_rows<kVectors>(task, epilogue.operand, block, [&](const auto operand) QCORE_LAMBDA {
    with_constant<0, 1>(epilogue.multiplies, [&](auto multiplies) QCORE_LAMBDA {
      for (Size row = 0; row < block.rows.size(); ++row) {
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Floats& value = values[row * kVectors + v];
          const Floats other = dequantize(v, operand(row, v));
          value = multiplies ? value * other : value + other;
        }
      }
    });
  });
}

template <int kVectors>
[[gnu::noinline]] void write_activated(const Task& task, const Epilogue& epilogue,
                                       const Block& block, const Floats* values) {
  const Size stride = epilogue.output.stride,
             last_lanes = block.columns.size() - (kVectors - 1) * kLanes;
  uint8_t* target = row_of(task, epilogue.output, block.rows.begin) + 4 * block.columns.begin;
  with_activation(epilogue, [&](auto function) QCORE_LAMBDA {
    for (Size row = 0; row < block.rows.size(); ++row, target += stride) {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        store_floats(target + v * kVectorBytes, function(*values++),
                     v + 1 < kVectors ? kLanes : last_lanes);
    }
  });
}

// `values` holds the block row by row, and is used up. `may_be_non_finite` is false for what was
// computed from integers alone.
template <int kVectors>
[[gnu::noinline]] void finish(Task& task, const Epilogue& epilogue, const Block& block,
                              Floats* values, bool may_be_non_finite) {
  const bool has_operand = bool(epilogue.operand.data);
  const bool activates_last = !(has_operand && epilogue.operand_last);
  const bool clamps_last = epilogue.only_clamps() && activates_last;
  if (has_operand && !epilogue.operand_last) combine<kVectors>(task, epilogue, block, values);
  if (activates_last && !epilogue.output.is_bytes())
    return write_activated<kVectors>(task, epilogue, block, values);
  if (!clamps_last) activate(epilogue, values, block.rows.size() * kVectors);
  if (has_operand && epilogue.operand_last) combine<kVectors>(task, epilogue, block, values);

  const auto source = [values](Size row, int v) QCORE_LAMBDA { return values[row * kVectors + v]; };
  const auto unchanged = Affine<kVectors>::of(nullptr, nullptr, 0);
  const float low = clamps_last ? epilogue.alpha : -kInfinity,
              high = clamps_last ? epilogue.beta : kInfinity;
  with_constant<0, 1>(
      may_be_non_finite || (has_operand && !epilogue.operand.is_bytes()), [&](auto checked) {
        write_block<kVectors, checked>(task, epilogue.output, block, source, unchanged, low, high);
      });
}

}  // namespace qcore::QCORE_ISA
