// From a layer's integer sums to floats, or straight to uint8 if the epilogue folds into the
// scales.
//
// A writer's `loaded()` is a function of a row's number and its sums. It holds the tables in
// registers, so a kernel that needs those for its sums calls it after multiplying.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

template <int kVectors>
QCORE_INLINE Affine<kVectors> rescaling(const float* scale, const float* bias) {
  if (!scale || !bias) __builtin_unreachable();
  return Affine<kVectors>::of(scale, bias, 0);
}

// Writes rows of floats to a buffer, for `finish`.
template <int kVectors>
struct FloatWriter {
  Floats* buffer;
  const float *scale, *bias;

  QCORE_INLINE auto loaded() const {
    return [target = buffer, rescale = rescaling<kVectors>(scale, bias)](
               Size index, const Ints(&sums)[kVectors], float input_scale = 1) QCORE_LAMBDA {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        target[index * kVectors + v] = rescale(v, to_floats(sums[v]) * input_scale);
    };
  }
};

// Writes rows of floats to the output, for an epilogue that at most adds floats.
template <int kVectors>
class SumWriter {
 public:
  QCORE_INLINE SumWriter(const Task& task, const Rescale& rescale, const Epilogue& epilogue,
                         Size row, Span columns)
      : target_(row_of(task, epilogue.output, row) + 4 * columns.begin),
        operand_(epilogue.operand.data ? row_of(task, epilogue.operand, row) + 4 * columns.begin
                                       : nullptr),
        stride_(epilogue.output.stride),
        operand_stride_(epilogue.operand.stride),
        last_lanes_(columns.size() - (kVectors - 1) * kLanes),
        scale_(rescale.scale + columns.begin),
        bias_(rescale.bias + columns.begin) {}

  template <int kRows>
  QCORE_INLINE void prefetch(Size index) const {
    if (!operand_) return;
    QCORE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      __builtin_prefetch(operand_ + (index + i / kVectors) * operand_stride_ +
                         i % kVectors * kVectorBytes);
  }

  QCORE_INLINE auto loaded() const {
    return [*this, rescale = rescaling<kVectors>(scale_, bias_)](
               Size index, const Ints(&sums)[kVectors], float input_scale) QCORE_LAMBDA {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Size lanes = v + 1 < kVectors ? kLanes : last_lanes_;
        Floats value = rescale(v, to_floats(sums[v]) * input_scale);
        if (operand_)
          value += load_floats(operand_ + index * operand_stride_ + v * kVectorBytes, lanes);
        store_floats(target_ + index * stride_ + v * kVectorBytes, value, lanes);
      }
    };
  }

 private:
  uint8_t* target_;
  const uint8_t* operand_;
  Size stride_, operand_stride_, last_lanes_;
  const float *scale_, *bias_;
};

// Writes rows of uint8 to the output.
template <int kVectors, bool kShallow, bool kHasOperand>
class FoldedWriter {
 public:
  QCORE_INLINE FoldedWriter(const Task& task, const Rescale& rescale, const Epilogue& epilogue,
                            Size row, Span columns)
      : target_(row_of(task, epilogue.output, row) + columns.begin),
        operand_(kHasOperand ? row_of(task, epilogue.operand, row) + columns.begin : nullptr),
        operand_scale_(kHasOperand ? rescale.operand_scale + columns.begin : nullptr),
        stride_(epilogue.output.stride),
        operand_stride_(epilogue.operand.stride),
        columns_(columns.size()),
        scale_(rescale.scale + columns.begin),
        bias_(rescale.bias + columns.begin),
        low_(rescale.low + columns.begin),
        high_(rescale.high + columns.begin) {}

  QCORE_INLINE auto loaded() const {
    return [*this, to_steps = rescaling<kVectors>(scale_, bias_), low = load<Bytes>(low_),
            high = load<Bytes>(high_)](Size index, const Ints(&sums)[kVectors]) QCORE_LAMBDA {
      Ints steps[kVectors];
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Floats value = to_steps(v, kShallow ? (Floats)sums[v] : to_floats(sums[v]));
        if constexpr (kHasOperand) {
          const Floats operand = to_floats(widen(operand_ + index * operand_stride_ + v * kLanes));
          value = fma(operand, load<Floats>(operand_scale_ + v * kLanes), value);
        }
        steps[v] = round_to_ints(value);
      }
      store_bytes<kVectors * kLanes>(target_ + index * stride_, min(max(narrow(steps), low), high),
                                     columns_);
    };
  }

  // Where rows lie far apart, the processor would not think of fetching them.
  template <int kRows>
  QCORE_INLINE void prefetch(Size index) const {
    if (stride_ <= 256) return;
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(target_ + (index + r) * stride_);
      if (kHasOperand) __builtin_prefetch(operand_ + (index + r) * operand_stride_);
    }
  }

 private:
  uint8_t* target_;
  const uint8_t* operand_;
  const float* operand_scale_;
  Size stride_, operand_stride_, columns_;
  const float *scale_, *bias_;
  const uint8_t *low_, *high_;
};

}  // namespace qcore::QCORE_ISA
