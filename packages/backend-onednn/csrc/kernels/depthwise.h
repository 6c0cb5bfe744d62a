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
  const uint8_t* image;
  Size first_row;  // Of the output.
  const int8_t* weights;
  Bytes zero;
  Ints zeros[kBlockVectors];  // A column of padding.
  Ints offset[kBlockVectors];
  alignas(Floats) float scale[kBlockColumns];
  const float* bias;
};

inline Channels channels_of(const Task& task, const Depthwise& conv, Size sample, Size block) {
  const Size first = block * kBlockColumns, padded = round_up(conv.channels, kBlockColumns);
  Channels channels;
  channels.columns = {first, min(first + kBlockColumns, conv.channels)};
  channels.weights = conv.weights + first * 4 * conv.band * conv.quads * conv.x.kernel;
  channels.image = row_of(task, conv.input, sample * conv.y.input * conv.x.input) + first;
  channels.first_row = sample * conv.y.output * conv.x.output;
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
  interleave({channels.zero, channels.zero, channels.zero, channels.zero}, channels.zeros);
  return channels;
}

// Four rows of the input, column by column. Outside the image it is the zero point.
template <int kVectors>
class Quad {
 public:
  // `first` counts the rows that the band at output row `top` reads.
  QCORE_INLINE Quad(const Depthwise& conv, const Channels& channels, Size top, Size first)
      : zeros_(channels.zeros), width_(conv.x.input), x_(-conv.x.padding) {
    const Size used_rows = (conv.band - 1) * conv.y.stride + conv.y.kernel;
    const Size line_bytes = conv.x.input * conv.input.stride;
    QCORE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Size y = top * conv.y.stride - conv.y.padding + (first + i) * conv.y.dilation;
      const bool is_inside = y >= 0 && y < conv.y.input && first + i < used_rows;
      sources_[i] = is_inside ? channels.image + y * line_bytes
                              : reinterpret_cast<const uint8_t*>(&channels.zero);
      steps_[i] = is_inside ? conv.input.stride : 0;
    }
  }

  QCORE_INLINE void next(Ints* column) {
    Ints words[4];
    if (uint64_t(x_++) < uint64_t(width_)) [[likely]] {
      Bytes rows[4];
      QCORE_UNROLL
      for (int i = 0; i < 4; ++i) rows[i] = load<Bytes>(sources_[i]), sources_[i] += steps_[i];
      interleave(rows, words);
    } else {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) words[v] = zeros_[v];
    }
    QCORE_UNROLL
    for (int v = 0; v < kVectors; ++v) column[v] = words[v];
  }

 private:
  const uint8_t* sources_[4];
  Size steps_[4];
  const Ints* zeros_;
  Size width_, x_;
};

// The common filter, three taps wide and one quad high, slides along the band in registers.
template <int kVectors, int kStride, int kLines, class Write>
QCORE_INLINE void slide(const Depthwise& conv, const Channels& channels, Quad<kVectors> quad,
                        Write write) {
  Ints window[3][kVectors];
  for (int tap = kStride; tap < 3; ++tap) quad.next(window[tap]);
  const Size width = conv.x.output;
  const int8_t* filters = channels.weights;
  const Ints* offset = channels.offset;
  for (Size x = 0; x < width; ++x) {
    QCORE_UNROLL
    for (int tap = 0; tap < 3; ++tap) {
      if (tap + kStride >= 3) quad.next(window[tap]);
      QCORE_UNROLL
      for (int v = 0; v < kVectors && tap + kStride < 3; ++v)
        window[tap][v] = window[tap + kStride][v];
    }
    QCORE_UNROLL
    for (int line = 0; line < kLines; ++line) {
      Ints sums[kVectors];
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = offset[v];
        QCORE_UNROLL
        for (int tap = 0; tap < 3; ++tap) {
          const int8_t* filter = filters + ((3 * line + tap) * kBlockVectors + v) * kVectorBytes;
          dot(sums[v], as_inputs(window[tap][v]), as_weights(load<Ints>(filter)));
        }
      }
      write(line * width + x, sums);
    }
  }
}

// Any filter, `kPixels` outputs at a time. The last group overlaps the one before it. If `kTaps`
// is not 0, it and `kStride` describe a dense filter, whose taps then share their loads.
template <int kVectors, int kPixels, int kTaps, int kStride, class Writer>
[[gnu::noinline]] void filter_line(const Depthwise& conv, const Channels& channels, Size line,
                                   const Ints* staged, const Writer writer) {
  const Axis axis = conv.x;
  const Size quads = conv.quads, taps = kTaps ? kTaps : axis.kernel;
  const Size stride = kTaps ? kStride : axis.stride, dilation = kTaps ? 1 : axis.dilation;
  constexpr int kTapsAtOnce = kTaps ? kTaps : 1, kTapBytes = kBlockVectors * kVectorBytes;
  for (Size next = 0; next < axis.output; next += kPixels) {
    const Size x = min(next, axis.output - kPixels);
    Ints sums[kPixels][kVectors];
    QCORE_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = channels.offset[i % kVectors];
    const int8_t* packed = channels.weights + line * quads * taps * kTapBytes;
    for (Size quad = 0; quad < quads; ++quad) {
      const Ints* inputs = staged + (quad * axis.padded + x * stride) * kVectors;
      for (Size first = 0; first < taps; first += kTapsAtOnce) {
        QCORE_UNROLL
        for (int i = 0; i < kVectors * kTapsAtOnce; ++i) {
          const int v = i / kTapsAtOnce, tap = i % kTapsAtOnce;
          const Weights weights =
              as_weights(in_register(load<Ints>(packed + tap * kTapBytes + v * kVectorBytes)));
          QCORE_UNROLL
          for (int p = 0; p < kPixels; ++p)
            dot(sums[p][v], as_inputs(in_register(inputs[(p * stride + tap) * kVectors + v])),
                weights);
        }
        inputs += dilation * kVectors;
        packed += kTapsAtOnce * kTapBytes;
      }
    }
    const auto write = writer.loaded();
    QCORE_UNROLL
    for (int p = 0; p < kPixels; ++p) write(line * axis.output + x + p, sums[p]);
  }
}

// The writer's rows are the pixels of the `height` lines from `top` on.
template <int kVectors, class Writer>
QCORE_INLINE void filter_band(const Task& task, const Depthwise& conv, const Channels& channels,
                              Size top, Size height, const Writer& writer) {
  const Axis& axis = conv.x;
  if (conv.slides) {
    const Quad<kVectors> quad(conv, channels, top, 0);
    if (axis.stride == 2) return slide<kVectors, 2, 1>(conv, channels, quad, writer.loaded());
    if (height == 2) return slide<kVectors, 1, 2>(conv, channels, quad, writer.loaded());
    return slide<kVectors, 1, 1>(conv, channels, quad, writer.loaded());
  }
  Ints* const staged = reinterpret_cast<Ints*>(task.scratch);  // [quad][padded x][vector]
  for (Size index = 0, padded = axis.padded; index < conv.quads; ++index) {
    Quad<kVectors> quad(conv, channels, top, 4 * index);
    for (Size x = 0; x < padded; ++x) quad.next(staged + (index * padded + x) * kVectors);
  }
  constexpr int kPixels = kAccumulators / 6 < 2 ? 2 : kAccumulators / 6;
  auto filter = filter_line<kVectors, kPixels, 0, 0, Writer>;
  if (axis.output < kPixels) {
    filter = filter_line<kVectors, 1, 0, 0, Writer>;
  } else if (axis.kernel == 5 && axis.dilation == 1 && axis.stride <= 2) {
    filter = axis.stride == 1 ? filter_line<kVectors, kPixels, 5, 1, Writer>
                              : filter_line<kVectors, kPixels, 5, 2, Writer>;
  }
  for (Size line = 0; line < height; ++line) filter(conv, channels, line, staged, writer);
}

// In both of these, `lines` are output rows of one sample.
template <int kVectors>
[[gnu::noinline]] void filter_folded(Task& task, const Depthwise& conv, const Channels& channels,
                                     Span lines) {
  for (Size top = lines.begin; top < lines.end; top += conv.band) {
    const FoldedWriter<kVectors, true, false> writer(task, conv.rescale, conv.epilogue,
                                                     channels.first_row + top * conv.x.output,
                                                     channels.columns);
    filter_band<kVectors>(task, conv, channels, top, min(conv.band, lines.end - top), writer);
  }
}

template <int kVectors>
[[gnu::noinline]] void filter_buffered(Task& task, const Depthwise& conv, const Channels& channels,
                                       Span lines) {
  Floats* const buffer = reinterpret_cast<Floats*>(task.scratch) +
                         (conv.slides ? 0 : conv.quads * conv.x.padded * kVectors);
  Size buffered = 0;
  for (Size top = lines.begin; top < lines.end; top += conv.band) {
    const Size height = min(conv.band, lines.end - top);
    const FloatWriter<kVectors> writer{buffer + buffered * kVectors, channels.scale, channels.bias};
    filter_band<kVectors>(task, conv, channels, top, height, writer);
    buffered += height * conv.x.output;
    if (buffered >= kBlockRows || top + height == lines.end) {
      const Size end = channels.first_row + (top + height) * conv.x.output;
      finish<kVectors>(task, conv.epilogue, {{end - buffered, end}, channels.columns}, buffer,
                       false);
      buffered = 0;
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
        (conv.rescale.low ? filter_folded<vectors> : filter_buffered<vectors>)(task, conv, channels,
                                                                               {top, top + height});
      });
    }
    line += height;
  }
}

}  // namespace qcore::QCORE_ISA
