// From a layer's integer sums to its output: in registers if Python could fold the epilogue into
// the scales, and otherwise through a buffer.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

template <int kVectors>
class FoldedWriter {
 public:
  QCORE_INLINE FoldedWriter(const Task& task, const Rescale& rescale, const Epilogue& epilogue,
                            Size row, Span columns)
      : target_(row_of(task, epilogue.output, row) + columns.begin),
        operand_(row_of(task, epilogue.operand, row)),
        operand_scale_(rescale.operand_scale),
        stride_(epilogue.output.stride),
        operand_stride_(epilogue.operand.stride),
        columns_(columns),
        low_(load<Bytes>(rescale.low + columns.begin)),
        high_(load<Bytes>(rescale.high + columns.begin)) {
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      scale_[v] = load<Floats>(rescale.scale + columns.begin + v * kLanes);
      bias_[v] = load<Floats>(rescale.bias + columns.begin + v * kLanes);
    }
  }

  // Writes the row that lies `index` after the first.
  template <bool kHasOperand>
  QCORE_INLINE void write(Size index, const Ints (&sums)[kVectors]) const {
    Ints steps[kVectors];
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Floats value = fma(to_floats(sums[v]), scale_[v], bias_[v]);
      if constexpr (kHasOperand) {
        const Size column = columns_.begin + v * kLanes;
        const Floats operand = to_floats(widen(operand_ + index * operand_stride_ + column));
        value = fma(operand, load<Floats>(operand_scale_ + column), value);
      }
      steps[v] = round_to_ints(value);
    }
    const Bytes bytes =
        narrow(steps[0], steps[1 % kVectors], steps[2 % kVectors], steps[3 % kVectors]);
    store_bytes<kVectors * kLanes>(target_ + index * stride_, min(max(bytes, low_), high_),
                                   columns_.size());
  }

 private:
  uint8_t* target_;
  const uint8_t* operand_;
  const float* operand_scale_;
  Size stride_, operand_stride_;
  Span columns_;
  Bytes low_, high_;
  Floats scale_[kVectors], bias_[kVectors];
};

// A source for `write_block`: rows of `vectors` vectors of sums.
template <bool kRowScales>
struct SumSource {
  static constexpr bool kMayBeNonFinite = false;
  const Rescale& rescale;
  const Ints* sums;
  Size vectors;
  Block block;
  const RowScale* row_scales;  // From the block's first row on.

  QCORE_INLINE auto operator()(Size column, Size) const {
    const Ints offset = load<Ints>(rescale.offset + column);
    const Floats scale = load<Floats>(rescale.scale + column),
                 bias = load<Floats>(rescale.bias + column);
    return [=, first = sums + (column - block.columns.begin) / kLanes, stride = vectors,
            top = block.rows.begin, scales = row_scales](Size row) QCORE_LAMBDA {
      const Ints sum = first[(row - top) * stride];
      if constexpr (!kRowScales) return fma(to_floats(sum), scale, bias);
      const RowScale& input = scales[row - top];
      return fma(to_floats(sum + offset * input.zero_point), scale * input.scale, bias);
    };
  }
};

[[gnu::noinline]] inline void write_sums(Task& task, const Rescale& rescale,
                                         const Epilogue& epilogue, Block block, const Ints* sums,
                                         Size vectors, const RowScale* row_scales) {
  if (row_scales) {
    write_block(task, epilogue, block, SumSource<true>{rescale, sums, vectors, block, row_scales});
  } else {
    write_block(task, epilogue, block, SumSource<false>{rescale, sums, vectors, block, nullptr});
  }
}

}  // namespace qcore::QCORE_ISA
