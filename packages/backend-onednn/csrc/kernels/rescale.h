// From a layer's integer sums to uint8 in registers, for an epilogue that folds into the scales.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

template <int kVectors>
QCORE_INLINE Affine<kVectors> rescaling(const Rescale& rescale, Size column) {
  if (!rescale.scale || !rescale.bias) __builtin_unreachable();
  return Affine<kVectors>::of(rescale.scale, rescale.bias, column);
}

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
        high_(load<Bytes>(rescale.high + columns.begin)),
        to_steps_(rescaling<kVectors>(rescale, columns.begin)) {}

  // Writes the row that lies `index` after the first.
  template <bool kHasOperand>
  QCORE_INLINE void write(Size index, const Ints (&sums)[kVectors]) const {
    Ints steps[kVectors];
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Floats value = to_steps_(v, to_floats(sums[v]));
      if constexpr (kHasOperand) {
        const Size column = columns_.begin + v * kLanes;
        const Floats operand = to_floats(widen(operand_ + index * operand_stride_ + column));
        value = fma(operand, load<Floats>(operand_scale_ + column), value);
      }
      steps[v] = round_to_ints(value);
    }
    store_bytes<kVectors * kLanes>(target_ + index * stride_, min(max(narrow(steps), low_), high_),
                                   columns_.size());
  }

 private:
  uint8_t* target_;
  const uint8_t* operand_;
  const float* operand_scale_;
  Size stride_, operand_stride_;
  Span columns_;
  Bytes low_, high_;
  Affine<kVectors> to_steps_;
};

}  // namespace qcore::QCORE_ISA
