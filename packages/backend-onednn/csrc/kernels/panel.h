// A block of rows against one panel of weights: tile by tile, in the way that suits the epilogue.
#pragma once

#include "kernels/rescale.h"
#include "kernels/tile.h"

namespace qcore::QCORE_ISA {

// In each of these, `rows` counts from the block's first row and holds whole tiles.
template <int kRows, int kVectors, bool kShallow, bool kHasOperand>
[[gnu::noinline]] void multiply_folded(Task& task, const Conv& conv, Panel& panel, Span rows) {
  Tile<kRows, kVectors> tile(conv, panel);
  const FoldedWriter<kVectors, kShallow, kHasOperand> writer(task, conv.rescale, conv.epilogue,
                                                             panel.first_row, panel.columns);
  for (Size row = rows.begin; row < rows.end; row += kRows) {
    writer.template prefetch<kRows>(row + (kShallow ? kRows : 0));
    Ints sums[kRows][kVectors];
    tile.template multiply<false>(row, sums);
    const auto write = writer.loaded();
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) write(row + r, sums[r]);
  }
  panel.upcoming = tile.upcoming();
}

template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_to_floats(Task& task, const Conv& conv, Panel& panel, Span rows) {
  Tile<kRows, kVectors> tile(conv, panel);
  const SumWriter<kVectors> writer(task, conv.rescale, conv.epilogue, panel.first_row,
                                   panel.columns);
  const RowScale* const scales = panel.row_scales;
  for (Size row = rows.begin; row < rows.end; row += kRows) {
    writer.template prefetch<kRows>(row);
    Ints sums[kRows][kVectors];
    tile.template multiply<true>(row, sums);
    const auto write = writer.loaded();
    QCORE_UNROLL
    for (int r = 0; r < kRows; ++r) write(row + r, sums[r], scales[row + r].scale);
  }
  panel.upcoming = tile.upcoming();
}

template <int kRows, int kVectors, bool kRowScales>
[[gnu::noinline]] void multiply_buffered(Task& task, const Conv& conv, Panel& panel, Span rows) {
  constexpr int kBufferedRows = 96 / kVectors / kRows * kRows;
  Floats buffer[kBufferedRows][kVectors];
  const FloatWriter<kVectors> writer{buffer[0], conv.rescale.scale + panel.columns.begin,
                                     conv.rescale.bias + panel.columns.begin};
  // After a single tile, the stores drain while the next one multiplies, if that takes long enough.
  const Size step = conv.segments * conv.depth >= 64 ? kRows : kBufferedRows;
  for (Size first = rows.begin; first < rows.end; first += step) {
    const Size end = min(first + step, rows.end);
    Tile<kRows, kVectors> tile(conv, panel);
    for (Size row = first; row < end; row += kRows) {
      Ints sums[kRows][kVectors];
      tile.template multiply<kRowScales>(row, sums);
      const auto write = writer.loaded();
      QCORE_UNROLL
      for (int r = 0; r < kRows; ++r)
        write(row - first + r, sums[r], kRowScales ? panel.row_scales[row + r].scale : 1);
    }
    panel.upcoming = tile.upcoming();
    finish<kVectors>(task, conv.epilogue,
                     {{panel.first_row + first, panel.first_row + end}, panel.columns}, buffer[0],
                     false);
  }
}

constexpr int kMostWords = 9;

// The shallowest layers keep all of a panel's weights in registers, and go a few rows at a
// time. The last few overlap those before them. `kJoined` narrow rows are written as one.
template <int kWords, int kVectors, int kJoined>
[[gnu::noinline]] void multiply_resident(Task& task, const Conv& conv, const Panel& panel,
                                         Size rows) {
  Ints weights[kWords][kVectors];
  Size places[kWords];
  Ints offsets[kVectors];
  QCORE_UNROLL
  for (int i = 0; i < kWords * kVectors; ++i)
    weights[i / kVectors][i % kVectors] = load_weights(panel.weights + i * kWordWeights);
  QCORE_UNROLL
  for (int i = 0, depth = conv.depth; i < kWords; ++i)
    places[i] =
        (panel.input_offset + conv.segment_offsets[i / depth]) * kInputBytes + i % depth * 4;
  QCORE_UNROLL
  for (int v = 0; v < kVectors; ++v)
    offsets[v] = load<Ints>(conv.rescale.offset + panel.columns.begin + v * kLanes);
  const Span columns{panel.columns.begin, panel.columns.end * kJoined};
  const auto write = FoldedWriter<kVectors * kJoined, true, false>(
                         task, conv.rescale, conv.epilogue, panel.first_row, columns)
                         .loaded();
  const uint8_t* const* const inputs = panel.inputs;
  constexpr int kRows = kVectors > 2 ? 2 : 4;
  for (Size next = 0; next < rows; next += kRows) {
    const Size row = min(next, rows - kRows);
    Ints sums[kRows / kJoined][kVectors * kJoined];
    const auto sum = [&](int r, int v)
                         QCORE_LAMBDA { return &sums[r / kJoined][r % kJoined * kVectors + v]; };
    QCORE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      *sum(i / kVectors, i % kVectors) = offsets[i % kVectors];
    QCORE_UNROLL
    for (int i = 0; i < kWords * kRows; ++i) {
      const int word = i / kRows, r = i % kRows;
      const Ints input = load<int32_t>(inputs[row + r] + places[word]) + Ints{};
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) dot_words(*sum(r, v), input, weights[word][v]);
    }
    QCORE_UNROLL
    for (int r = 0; r < kRows; r += kJoined) write(row + r, sums[r / kJoined]);
  }
}

template <int kVectors, bool kShallow>
void multiply_panel(Task& task, const Conv& conv, Panel& panel, int rows) {
  if constexpr (kShallow) {
    if (conv.segments * conv.depth <= kMostWords && !conv.rescale.operand_scale && rows >= 4) {
      return with_constant<1, kMostWords>(conv.segments * conv.depth, [&](auto words) {
        const bool joins =
            conv.columns == kVectors * kLanes && conv.epilogue.output.stride == conv.columns;
        (joins ? multiply_resident<words, kVectors, 4 / kVectors>
               : multiply_resident<words, kVectors, 1>)(task, conv, panel, rows);
      });
    }
  }
  // A shallow tile is small, so that its epilogue overlaps with the products of the next.
  constexpr int kMostSums = kShallow && kAccumulators > 12 ? 12 : kAccumulators;
  // More than 8 rows would not leave a general register for each row's pointer.
  constexpr int kMostRows = kMostSums / kVectors < 8 ? kMostSums / kVectors : 8;
  const Size rounds = ceil_div(rows, kMostRows) * conv.segments * conv.depth;
  panel.prefetch_step = min<Size>(64, ceil_div(panel.upcoming.size(), rounds));
  for_even_tiles<kMostRows>(rows, [&](auto height, Span span) {
    constexpr int kRows = height;
    if (kShallow || conv.rescale.low) {
      (conv.rescale.operand_scale
           ? multiply_folded<kRows, kVectors, kShallow, true>
           : multiply_folded<kRows, kVectors, kShallow, false>)(task, conv, panel, span);
    } else if (!panel.row_scales) {
      multiply_buffered<kRows, kVectors, false>(task, conv, panel, span);
    } else {
      (conv.epilogue.only_adds_floats()
           ? multiply_to_floats<kRows, kVectors>
           : multiply_buffered<kRows, kVectors, true>)(task, conv, panel, span);
    }
  });
}

}  // namespace qcore::QCORE_ISA
