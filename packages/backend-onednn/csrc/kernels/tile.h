// The matrix tile: a few rows by a panel of columns, with all sums in registers.
#pragma once

#include "kernels/rescale.h"

namespace qcore::QCORE_ISA {

// More rows than this would not leave a general register for each row's pointer.
constexpr int tile_rows(int vectors) {
  return kAccumulators / vectors < 8 ? kAccumulators / vectors : 8;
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

template <int kRows, int kVectors>
QCORE_INLINE void accumulate(const Conv& conv, Panel& panel, Size row,
                             Ints (&sums)[kRows][kVectors]) {
  const uint8_t* inputs[kRows];
  QCORE_UNROLL
  for (int r = 0; r < kRows; ++r) inputs[r] = panel.inputs[row + r];
  const int8_t* packed = panel.weights;
  Size prefetch = panel.upcoming.begin;
  const Size prefetch_step = panel.prefetch_step;
  Size segment = 0;
  do {
    Size at = panel.input_offset + conv.segment_offsets[segment];
    const Size end = at + 4 * conv.depth;
    do {
      Weights weights[kVectors];
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v)
        weights[v] = as_weights(load<Ints>(packed + v * kVectorBytes));
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      QCORE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Inputs input = as_inputs(load<int32_t>(inputs[r] + at) + Ints{});
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v) dot(sums[r][v], input, weights[v]);
      }
      packed += kVectors * kVectorBytes;
      prefetch += prefetch_step;
    } while ((at += 4) != end);
  } while (++segment < conv.segments);
  panel.upcoming.begin = prefetch;
}

// A tile's rows lie far apart, where the processor would not think of fetching them.
template <int kRows>
QCORE_INLINE void prefetch_rows(const Task& task, const Matrix& matrix, Size row, Size column) {
  if (!matrix.is_bytes()) return;
  const uint8_t* first = row_of(task, matrix, row) + column;
  QCORE_UNROLL
  for (int r = 0; r < kRows; ++r) __builtin_prefetch(first + r * matrix.stride);
}

// `rows` counts from the block's first row, and holds whole tiles.
template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_tiles(Task& task, const Conv& conv, Panel& panel, Span rows) {
  constexpr int kBufferedRows = 4 * kRows;
  Ints buffer[kBufferedRows][kVectors];
  Size buffered = 0;
  for (Size row = rows.begin; row < rows.end; row += kRows) {
    Ints sums[kRows][kVectors];
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Ints start = panel.row_scales
                             ? Ints{}
                             : load<Ints>(conv.rescale.offset + panel.columns.begin + v * kLanes);
      QCORE_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = start;
    }
    prefetch_rows<kRows>(task, conv.epilogue.operand, panel.first_row + row, panel.columns.begin);
    prefetch_rows<kRows>(task, conv.epilogue.output, panel.first_row + row, panel.columns.begin);
    accumulate(conv, panel, row, sums);

    if (conv.rescale.low) {
      const FoldedWriter<kVectors> writer(task, conv.rescale, conv.epilogue, panel.first_row + row,
                                          panel.columns);
      with_constant<0, 1>(bool(conv.rescale.operand_scale), [&](auto has_operand) QCORE_LAMBDA {
        QCORE_UNROLL
        for (int r = 0; r < kRows; ++r) writer.template write<has_operand>(r, sums[r]);
      });
      continue;
    }
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) buffer[buffered + r][v] = sums[r][v];
    }
    buffered += kRows;
    if (buffered == kBufferedRows || row + kRows == rows.end) {
      const Size first = row + kRows - buffered;
      const Block block{{panel.first_row + first, panel.first_row + row + kRows}, panel.columns};
      write_sums(task, conv.rescale, conv.epilogue, block, buffer[0], kVectors,
                 panel.row_scales ? panel.row_scales + first : nullptr);
      buffered = 0;
    }
  }
}

// Covers the block with tiles whose heights differ by one at most, so that none is a sliver.
template <int kVectors>
void multiply_panel(Task& task, const Conv& conv, Panel& panel, int rows) {
  constexpr int kMostRows = tile_rows(kVectors);
  const int tiles = ceil_div(rows, kMostRows), height = rows / tiles, taller = rows % tiles;
  panel.prefetch_step =
      min<Size>(64, ceil_div(panel.upcoming.size(), tiles * conv.segments * conv.depth));
  const auto multiply = [&](int tile_height, Span span) {
    with_constant<1, kMostRows>(tile_height, [&](auto constant) {
      multiply_tiles<constant, kVectors>(task, conv, panel, span);
    });
  };
  if (taller) multiply(height + 1, {0, taller * (height + 1)});
  multiply(height, {taller * (height + 1), rows});
}

}  // namespace qcore::QCORE_ISA
