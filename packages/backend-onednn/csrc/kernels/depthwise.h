// Depthwise convolutions of any size, stride and dilation.
//
// Four input rows are interleaved so that each 32-bit lane holds a column of one channel. One dot
// product then does four vertical taps, and a 3x3 filter takes three of them in place of nine.
#pragma once

#include "kernels/rescale.h"

namespace qcore::QCORE_ISA {

// A block of channels of one sample.
struct Channels {
  Span columns;
  const int8_t* weights;
  Bytes zero;
  Ints offset[kBlockVectors];
  alignas(Floats) float scale[kBlockColumns];
  const float* bias;
};

inline Channels channels_of(const Task& task, const Depthwise& conv, Size sample, Size block) {
  const Size first = block * kBlockColumns, padded = round_up(conv.channels, kBlockColumns);
  Channels channels;
  channels.columns = {first, min(first + kBlockColumns, conv.channels)};
  channels.weights = conv.weights + first * 4 * conv.band * conv.quads * conv.x.kernel;
  channels.bias = conv.rescale.bias + first;
  Ints zeros[kBlockVectors];
  for (int v = 0; v < kBlockVectors; ++v) {
    const Size column = first + v * kLanes;
    channels.offset[v] = load<Ints>(conv.rescale.offset + column);
    Floats scale = load<Floats>(conv.rescale.scale + column);
    if (conv.input_scales) {
      const float* found = address<float>(task, conv.input_scales) + 2 * padded * sample + column;
      zeros[v] = round_to_ints(load<Floats>(found + padded));
      channels.offset[v] *= zeros[v];
      scale *= load<Floats>(found);
    } else {
      zeros[v] = round_to_ints(load<Floats>(conv.input.grid.zero_point + column));
    }
    store(channels.scale + v * kLanes, scale);
  }
  channels.zero = narrow(zeros);
  return channels;
}

// Fills `staged`, [quad][padded x][vector], for the band that starts at output row `top`.
template <int kVectors>
QCORE_INLINE void interleave_band(const Task& task, const Depthwise& conv, const Channels& channels,
                                  Size sample, Size top, Ints* staged) {
  const auto stage = [&](const Bytes(&rows)[4]) QCORE_LAMBDA {
    Ints words[4];
    interleave(rows, words);
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) *staged++ = words[v];
  };
  const Bytes zeros[4] = {channels.zero, channels.zero, channels.zero, channels.zero};
  const Size left = min(conv.x.padding, conv.x.padded),
             right = min(left + conv.x.input, conv.x.padded);
  const Size used_rows = (conv.band - 1) * conv.y.stride + conv.y.kernel;
  for (Size quad = 0; quad < conv.quads; ++quad) {
    const uint8_t* sources[4];
    Size steps[4];
    QCORE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Size y = top * conv.y.stride - conv.y.padding + (4 * quad + i) * conv.y.dilation;
      const bool is_inside = y >= 0 && y < conv.y.input && 4 * quad + i < used_rows;
      sources[i] = is_inside
                       ? row_of(task, conv.input, (sample * conv.y.input + y) * conv.x.input) +
                             channels.columns.begin
                       : reinterpret_cast<const uint8_t*>(&channels.zero);
      steps[i] = is_inside ? conv.input.stride : 0;
    }
    for (Size x = 0; x < left; ++x) stage(zeros);
    for (Size x = left; x < right; ++x) {
      Bytes rows[4];
      QCORE_UNROLL
      for (int i = 0; i < 4; ++i) rows[i] = load<Bytes>(sources[i]), sources[i] += steps[i];
      stage(rows);
    }
    for (Size x = right; x < conv.x.padded; ++x) stage(zeros);
  }
}

// The common filter: three taps wide and one quad high, with its weights in registers.
template <int kVectors, class Write>
QCORE_INLINE void filter_narrow(const Depthwise& conv, const Channels& channels,
                                const int8_t* packed, const Ints* staged, Write write) {
  Weights weights[3][kVectors];
  Ints offset[kVectors];
  QCORE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    offset[v] = channels.offset[v];
    QCORE_UNROLL
    for (int tap = 0; tap < 3; ++tap)
      weights[tap][v] = as_weights(load<Ints>(packed + (tap * kBlockVectors + v) * kVectorBytes));
  }
  const Size width = conv.x.output, step = conv.x.stride * kVectors;
  for (Size x = 0; x < width; ++x, staged += step) {
    Ints sums[kVectors];
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = offset[v];
      QCORE_UNROLL
      for (int tap = 0; tap < 3; ++tap)
        dot(sums[v], as_inputs(staged[tap * kVectors + v]), weights[tap][v]);
    }
    write(x, sums);
  }
}

// Any filter, `kPixels` outputs at a time. The last group overlaps the one before it.
template <int kVectors, int kPixels, class Write>
QCORE_INLINE void filter_wide(const Depthwise& conv, const Channels& channels, const int8_t* filter,
                              const Ints* staged, Write write) {
  const Axis axis = conv.x;
  for (Size next = 0; next < axis.output; next += kPixels) {
    const Size x = min(next, axis.output - kPixels);
    Ints sums[kPixels][kVectors];
    QCORE_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = channels.offset[i % kVectors];
    const int8_t* packed = filter;
    for (Size quad = 0; quad < conv.quads; ++quad) {
      const Ints* inputs = staged + (quad * axis.padded + x * axis.stride) * kVectors;
      for (Size tap = 0; tap < axis.kernel; ++tap) {
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Weights weights = as_weights(load<Ints>(packed + v * kVectorBytes));
          QCORE_UNROLL
          for (int p = 0; p < kPixels; ++p)
            dot(sums[p][v], as_inputs(inputs[p * axis.stride * kVectors + v]), weights);
        }
        inputs += axis.dilation * kVectors;
        packed += kBlockVectors * kVectorBytes;
      }
    }
    QCORE_UNROLL
    for (int p = 0; p < kPixels; ++p) write(x + p, sums[p]);
  }
}

template <int kVectors, class Write>
QCORE_INLINE void filter_row(const Depthwise& conv, const Channels& channels, const int8_t* filter,
                             const Ints* staged, Write write) {
  constexpr int kPixels = kAccumulators / 6 < 2 ? 2 : kAccumulators / 6;
  if (conv.quads == 1 && conv.x.kernel == 3 && conv.x.dilation == 1) {
    filter_narrow<kVectors>(conv, channels, filter, staged, write);
  } else if (conv.x.output >= kPixels) {
    filter_wide<kVectors, kPixels>(conv, channels, filter, staged, write);
  } else {
    filter_wide<kVectors, 1>(conv, channels, filter, staged, write);
  }
}

// `lines` are output rows of one sample.
template <int kVectors>
[[gnu::noinline]] void filter_lines(Task& task, const Depthwise& conv, const Channels& channels,
                                    Size sample, Span lines) {
  Ints* const staged = reinterpret_cast<Ints*>(task.scratch);
  Floats* const buffer = reinterpret_cast<Floats*>(staged + conv.quads * conv.x.padded * kVectors);
  Size buffered = 0;
  for (Size top = lines.begin; top < lines.end; top += conv.band) {
    interleave_band<kVectors>(task, conv, channels, sample, top, staged);
    const Size height = min(conv.band, lines.end - top), width = conv.x.output;
    const Size first_row = (sample * conv.y.output + top) * width;
    for (Size line = 0; line < height; ++line) {
      const int8_t* filter =
          channels.weights + line * conv.quads * conv.x.kernel * kBlockVectors * kVectorBytes;
      if (conv.rescale.low) {
        const FoldedWriter<kVectors> writer(task, conv.rescale, conv.epilogue,
                                            first_row + line * width, channels.columns);
        filter_row<kVectors>(conv, channels, filter, staged,
                             [&](Size x, const Ints(&sums)[kVectors])
                                 QCORE_LAMBDA { writer.template write<false>(x, sums); });
      } else {
        const auto rescale = Affine<kVectors>::of(channels.scale, channels.bias, 0);
        Floats* const target = buffer + buffered * kVectors;
        filter_row<kVectors>(conv, channels, filter, staged,
                             [&](Size x, const Ints(&sums)[kVectors]) QCORE_LAMBDA {
                               QCORE_UNROLL
                               for (int v = 0; v < kVectors; ++v)
                                 target[x * kVectors + v] = rescale(v, to_floats(sums[v]));
                             });
        buffered += width;
        if (buffered >= kBlockRows || top + line + 1 == lines.end) {
          const Size end = first_row + (line + 1) * width;
          finish<kVectors>(task, conv.epilogue, {{end - buffered, end}, channels.columns}, buffer,
                           false);
          buffered = 0;
        }
      }
    }
  }
}

inline void run(const Depthwise& conv, Task& task) {
  const Span lines =
      share(conv.batch * conv.y.output, task.index / conv.column_parts, conv.row_parts);
  const Span blocks = share(ceil_div(conv.channels, kBlockColumns), task.index % conv.column_parts,
                            conv.column_parts);
  // Enough lines at a time to pay for the set-up of a block, and few enough to stay in the cache.
  const Size most_lines = round_up(ceil_div(256, conv.x.output), conv.band);
  for (Size line = lines.begin; line < lines.end;) {
    const Size sample = line / conv.y.output, top = line % conv.y.output;
    const Size height = min(min(lines.end - line, conv.y.output - top), most_lines);
    for (Size block = blocks.begin; block < blocks.end; ++block) {
      const Channels channels = channels_of(task, conv, sample, block);
      with_constant<1, kBlockVectors>(ceil_div(channels.columns.size(), kLanes), [&](auto vectors) {
        filter_lines<vectors>(task, conv, channels, sample, {top, top + height});
      });
    }
    line += height;
  }
}

}  // namespace qcore::QCORE_ISA
