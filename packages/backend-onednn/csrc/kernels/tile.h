// The matrix tile: a few rows by a panel of columns, with all sums in registers.
#pragma once

#include "kernels/common.h"

namespace qcore::QCORE_ISA {

// Where bytes cannot be multiplied without saturating, the inputs are first widened to int16.
constexpr int kInputBytes = 4 / kWordInputs;
constexpr int kWordWeights = kWordInputs * kLanes;

QCORE_INLINE Ints load_weights(const int8_t* packed) {
  return kWordInputs == 2 ? (Ints)widen_to_shorts(packed) : load<Ints>(packed);
}

QCORE_INLINE void dot_words(Ints& sums, Ints inputs, Ints weights) {
  if (kWordInputs == 2) return dot_pairs(sums, inputs, weights);
  dot(sums, as_inputs(inputs), as_weights(weights));
}

// A block of rows against one panel of weights.
struct Panel {
  const uint8_t* const* inputs;  // Where each row of the block starts reading.
  const RowScale* row_scales;    // For each row of the block, or null.
  Size first_row;
  Size input_offset;
  Span columns;
  const int8_t* weights;
  // The addresses of the next panel, which is fetched a little in each round of the inner loop.
  Span upcoming;
  Size prefetch_step;
};

// Computes one tile after another. It holds copies, which no store of bytes can be taken to change.
template <int kRows, int kVectors>
class Tile {
 public:
  QCORE_INLINE Tile(const Conv& conv, const Panel& panel)
      : panel_(panel),
        segment_offsets_(conv.segment_offsets),
        segments_(conv.segments),
        bytes_(4 * conv.depth),
        offsets_(conv.rescale.offset + panel.columns.begin) {}

  // `row` counts from the block's first.
  template <bool kRowScales>
  QCORE_INLINE void multiply(Size row, Ints (&results)[kRows][kVectors]) {
    Ints sums[kRows][kVectors];
    const uint8_t* inputs[kRows];
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      inputs[r] = panel_.inputs[row + r];
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Ints offset = load<Ints>(offsets_ + v * kLanes);
        sums[r][v] = kRowScales ? offset * panel_.row_scales[row + r].zero_point : offset;
      }
    }
    const int8_t* packed = panel_.weights;
    Size segment = 0;
    do {
      Size at = (panel_.input_offset + segment_offsets_[segment]) * kInputBytes;
      const Size end = at + bytes_;
      do {
        Ints weights[kVectors];
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v)
          weights[v] = in_register(load_weights(packed + v * kWordWeights));
        __builtin_prefetch(reinterpret_cast<const void*>(panel_.upcoming.begin), 0, 2);
        QCORE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Ints input = load<int32_t>(inputs[r] + at) + Ints{};
          QCORE_UNROLL
          for (int v = 0; v < kVectors; ++v) dot_words(sums[r][v], input, weights[v]);
        }
        packed += kVectors * kWordWeights;
        panel_.upcoming.begin += panel_.prefetch_step;
      } while ((at += 4) != end);
    } while (++segment < segments_);
    hand_over(sums, results);
  }

  Span upcoming() const { return panel_.upcoming; }

 private:
  Panel panel_;
  const int32_t* segment_offsets_;
  Size segments_, bytes_;
  const int32_t* offsets_;
};

}  // namespace qcore::QCORE_ISA
