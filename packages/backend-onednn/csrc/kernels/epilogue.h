// The end of every kernel: an operand, an activation, and a float or uint8 store.
#pragma once

#include "kernels/activation.h"

namespace qcore::QCORE_ISA {

struct Block {
  Span rows, columns;
};

template <Activation kKind, bool kHasOperand, bool kBytes, class Source>
[[gnu::noinline]] void write_block_as(Task& task, const Epilogue& epilogue, Block block,
                                      const Source& source) {
  const Matrix output = epilogue.output, operand = epilogue.operand;
  const float alpha = epilogue.alpha, beta = epilogue.beta;
  const bool multiplies = epilogue.multiplies, operand_last = epilogue.operand_last;
  FiniteCheck check;
  for (Size column = block.columns.begin; column < block.columns.end; column += kLanes) {
    const Size count = min<Size>(kLanes, block.columns.end - column);
    const auto value_at = source(column, count);
    const auto write_rows = [&](auto operand_at) QCORE_LAMBDA {
      const Floats inverse_scale =
          kBytes ? load<Floats>(output.grid.inverse_scale + column) : Floats{};
      const Floats zero_point = kBytes ? load<Floats>(output.grid.zero_point + column) : Floats{};
      uint8_t* target = row_of(task, output, block.rows.begin) + column * (kBytes ? 1 : 4);
      for (Size row = block.rows.begin; row < block.rows.end; ++row, target += output.stride) {
        const auto combine = [&](Floats x) QCORE_LAMBDA {
          return multiplies ? x * operand_at(row) : x + operand_at(row);
        };
        Floats value = value_at(row);
        if (kHasOperand && !operand_last) value = combine(value);
        value = activate<kKind>(value, alpha, beta);
        if (kHasOperand && operand_last) value = combine(value);
        if constexpr (kBytes) {
          // What comes from integers alone is finite.
          if (kHasOperand || Source::kMayBeNonFinite) check.add(value);
          store_narrow(target, round_to_steps(value, inverse_scale, zero_point), count);
        } else {
          store_floats(target, value, count);
        }
      }
    };
    if (kHasOperand && operand.is_bytes()) {
      write_rows(ColumnReader<true>(task, operand, column, count));
    } else {
      write_rows(ColumnReader<false>(task, operand, column, count));
    }
  }
  if (kBytes && (kHasOperand || Source::kMayBeNonFinite)) check.report(task);
}

// `source(column, count)` gives a function from a row to the values of those columns.
template <class Source>
void write_block(Task& task, const Epilogue& epilogue, Block block, const Source& source) {
  with_constant<0, int(Activation::gelu_tanh)>(int(epilogue.activation), [&](auto kind) {
    with_constant<0, 3>(
        2 * bool(epilogue.operand.data) + epilogue.output.is_bytes(), [&](auto form) {
          write_block_as<static_cast<Activation>(decltype(kind)::value), form / 2, form % 2>(
              task, epilogue, block, source);
        });
  });
}

// A source: a matrix, with an optional factor and shift per column.
template <bool kBytes>
struct MatrixSource {
  static constexpr bool kMayBeNonFinite = !kBytes;
  const Task& task;
  const Matrix& matrix;
  const float *scale = nullptr, *bias = nullptr;

  QCORE_INLINE auto operator()(Size column, Size count) const {
    const Floats factor = scale ? load<Floats>(scale + column) : splat(1);
    const Floats shift = scale ? load<Floats>(bias + column) : Floats{};
    return [=, read = ColumnReader<kBytes>(task, matrix, column, count)](Size row)
               QCORE_LAMBDA { return fma(read(row), factor, shift); };
  }
};

// Lets a kernel's own floats, which start at the block's corner, pass for a matrix.
inline void write_floats(Task& task, const Epilogue& epilogue, Block block, const void* values,
                         Size stride) {
  const Size origin =
      reinterpret_cast<intptr_t>(values) - block.rows.begin * stride - 4 * block.columns.begin;
  const Matrix matrix{{0, origin}, stride, {}};
  write_block(task, epilogue, block, MatrixSource<false>{task, matrix});
}

}  // namespace qcore::QCORE_ISA
