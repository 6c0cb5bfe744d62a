// The matrix tile: a few rows by a panel of columns, with all sums in registers.
#pragma once

#include "kernels/rescale.h"

namespace qcore::QCORE_ISA {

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
        bytes_(4 * conv.depth) {
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v)
      offsets_[v] = load<Ints>(conv.rescale.offset + panel.columns.begin + v * kLanes);
  }

  // `row` counts from the block's first.
  template <bool kRowScales>
  QCORE_INLINE void multiply(Size row, Ints (&sums)[kRows][kVectors]) {
    const uint8_t* inputs[kRows];
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      inputs[r] = panel_.inputs[row + r];
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = kRowScales ? offsets_[v] * panel_.row_scales[row + r].zero_point : offsets_[v];
    }
    const int8_t* packed = panel_.weights;
    Size segment = 0;
    do {
      Size at = panel_.input_offset + segment_offsets_[segment];
      const Size end = at + bytes_;
      do {
        Weights weights[kVectors];
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v)
          weights[v] = as_weights(load<Ints>(packed + v * kVectorBytes));
        __builtin_prefetch(reinterpret_cast<const void*>(panel_.upcoming.begin), 0, 2);
        QCORE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Inputs input = as_inputs(load<int32_t>(inputs[r] + at) + Ints{});
          QCORE_UNROLL
          for (int v = 0; v < kVectors; ++v) dot(sums[r][v], input, weights[v]);
        }
        packed += kVectors * kVectorBytes;
        panel_.upcoming.begin += panel_.prefetch_step;
      } while ((at += 4) != end);
    } while (++segment < segments_);
  }

  Span upcoming() const { return panel_.upcoming; }

 private:
  Panel panel_;
  const int32_t* segment_offsets_;
  Size segments_, bytes_;
  Ints offsets_[kVectors];
};

// Where a tile's rows lie far apart, the processor would not think of fetching them.
template <int kRows>
QCORE_INLINE void prefetch_rows(const Task& task, const Matrix& matrix, Size row, Size column) {
  if (matrix.stride <= 256 || !matrix.is_bytes()) return;
  const uint8_t* first = row_of(task, matrix, row) + column;
  QCORE_UNROLL
  for (int r = 0; r < kRows; ++r) __builtin_prefetch(first + r * matrix.stride);
}

// In both of these, `rows` counts from the block's first row and holds whole tiles.
template <int kRows, int kVectors, bool kHasOperand>
[[gnu::noinline]] void multiply_folded(Task& task, const Conv& conv, Panel& panel, Span rows) {
  Tile<kRows, kVectors> tile(conv, panel);
  const Size first_row = panel.first_row, column = panel.columns.begin;
  const FoldedWriter<kVectors> writer(task, conv.rescale, conv.epilogue, first_row, panel.columns);
  for (Size row = rows.begin; row < rows.end; row += kRows) {
    if (kHasOperand) prefetch_rows<kRows>(task, conv.epilogue.operand, first_row + row, column);
    prefetch_rows<kRows>(task, conv.epilogue.output, first_row + row, column);
    Ints sums[kRows][kVectors];
    tile.template multiply<false>(row, sums);
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) writer.template write<kHasOperand>(row + r, sums[r]);
  }
  panel.upcoming = tile.upcoming();
}

template <int kRows, int kVectors, bool kRowScales>
[[gnu::noinline]] void multiply_buffered(Task& task, const Conv& conv, Panel& panel, Span rows) {
  constexpr int kBufferedRows = 96 / kVectors / kRows * kRows;
  Floats buffer[kBufferedRows][kVectors];
  // After a single tile, the stores drain while the next one multiplies, if that takes long enough.
  const Size step = conv.segments * conv.depth >= 64 ? kRows : kBufferedRows;
  for (Size first = rows.begin; first < rows.end; first += step) {
    const Size end = min(first + step, rows.end);
    Tile<kRows, kVectors> tile(conv, panel);
    for (Size row = first; row < end; row += kRows) {
      Ints sums[kRows][kVectors];
      tile.template multiply<kRowScales>(row, sums);
      const auto rescale = rescaling<kVectors>(conv.rescale, panel.columns.begin);
      QCORE_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int r = i / kVectors, v = i % kVectors;
        const Floats sum = to_floats(sums[r][v]);
        buffer[row - first + r][v] =
            rescale(v, kRowScales ? sum * panel.row_scales[row + r].scale : sum);
      }
    }
    panel.upcoming = tile.upcoming();
    finish<kVectors>(task, conv.epilogue,
                     {{panel.first_row + first, panel.first_row + end}, panel.columns}, buffer[0],
                     false);
  }
}

// Covers the block with tiles whose heights differ by one at most, so that none is a sliver.
template <int kVectors>
void multiply_panel(Task& task, const Conv& conv, Panel& panel, int rows) {
  // More than 8 rows would not leave a general register for each row's pointer.
  constexpr int kMostRows = kAccumulators / kVectors < 8 ? kAccumulators / kVectors : 8;
  const int tiles = ceil_div(rows, kMostRows);
  const int height = rows / tiles, taller = rows % tiles;
  panel.prefetch_step =
      min<Size>(64, ceil_div(panel.upcoming.size(), tiles * conv.segments * conv.depth));
  const auto multiply = [&](int tile_height, Span span) {
    with_constant<1, kMostRows>(tile_height, [&](auto h) {
      const auto folded = conv.rescale.operand_scale ? multiply_folded<h, kVectors, true>
                                                     : multiply_folded<h, kVectors, false>;
      const auto buffered = panel.row_scales ? multiply_buffered<h, kVectors, true>
                                             : multiply_buffered<h, kVectors, false>;
      (conv.rescale.low ? folded : buffered)(task, conv, panel, span);
    });
  };
  if (taller) multiply(height + 1, {0, taller * (height + 1)});
  multiply(height, {taller * (height + 1), rows});
}

}  // namespace qcore::QCORE_ISA
