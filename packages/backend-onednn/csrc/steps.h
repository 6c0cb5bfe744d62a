// The steps of a program, as plain data. Python fills in every field; kernels decide nothing.
//
// Activations are matrices: a row is a pixel or a token, and a column is a channel. Tables with an
// entry per channel are padded, and uint8 tensors lie in the arena, so that a kernel may read a
// whole vector past the end of either.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <variant>

// Lets the binding fill a struct from a dict.
#define QCORE_FIELDS(...)                              \
  static constexpr const char* kFields = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }

namespace qcore {

using Size = int64_t;
constexpr float kInfinity = __builtin_inff();

// A place in one of a call's memories. Base 0 is address zero, for constants; base 1 is the arena;
// the caller's tensors follow.
struct Ref {
  Size base, offset;
  explicit operator bool() const { return base || offset; }
};

// Per channel. A tensor without scales is float32.
struct Grid {
  const float *scale, *inverse_scale, *zero_point;
  QCORE_FIELDS(scale, inverse_scale, zero_point)
};

struct Matrix {
  Ref data;
  Size stride;  // Bytes from one row to the next.
  Grid grid;
  QCORE_FIELDS(data, stride, grid)
  bool is_bytes() const { return grid.scale; }
};

// An input's scale that was found at run time.
struct RowScale {
  float scale;
  int32_t zero_point;
};

enum class Activation { clamp, leaky_relu, tanh, sigmoid, hardsigmoid, hardswish, silu, gelu };

// What turns a kernel's float results into its output.
struct Epilogue {
  Activation activation;
  // The bounds of a clamp, which may be infinite, or the slope of leaky_relu. For gelu, the middle
  // of its last piece, and the pieces per unit.
  float alpha, beta;
  const float* pieces;  // Of gelu: [coefficient][piece].
  Matrix operand;
  bool multiplies;    // By the operand, rather than adding it.
  bool operand_last;  // After the activation.
  Matrix output;
  QCORE_FIELDS(activation, alpha, beta, pieces, operand, multiplies, operand_last, output)
  bool only_clamps() const { return activation == Activation::clamp; }
  bool only_adds_floats() const {
    const bool is_unbounded = only_clamps() && alpha == -kInfinity && beta == kInfinity;
    return is_unbounded && !multiplies && !operand.is_bytes() && !output.is_bytes();
  }
};

// What turns a layer's integer sums into floats: (sum + offset) * scale + bias.
struct Rescale {
  const int32_t* offset;  // Cancels the input's zero point. Per unit of it, if found at run time.
  const float *scale, *bias;
  // With `low` set, the whole epilogue is folded into these tables and runs in registers:
  // clamp(round((sum + offset) * scale + bias + operand * operand_scale), low, high).
  const float* operand_scale;
  const uint8_t *low, *high;
  // The sums are so short that an offset can put them all between 2^23 and 2^24. Their bits are
  // then those of a float, which saves converting them.
  bool is_shallow;
  QCORE_FIELDS(offset, scale, bias, operand_scale, low, high, is_shallow)
};

// One spatial axis of a convolution. `padding` comes before the input, and `padded` is the size
// that the kernel reaches.
struct Axis {
  Size input, output, kernel, stride, dilation, padding, padded;
  QCORE_FIELDS(input, output, kernel, stride, dilation, padding, padded)
};

// A dense or grouped convolution. A linear is one with a single tap.
struct Conv {
  Matrix input;
  Size batch, channels, columns;
  Axis y, x;
  bool pads;
  Size zero_point;
  Ref input_scales;  // A RowScale per row, or per sample.
  bool scale_per_row;
  // An output row reads `segments` runs of `depth` words of inputs, at these offsets from its
  // first pixel. A panel of columns of a grouped convolution starts at its own channel.
  const int32_t *segment_offsets, *panel_offsets;
  const int32_t* panel_columns;  // The first of each.
  Size segments, depth, panel_width;
  const int8_t* weights;  // [panel][segment][word][column][input]
  Size row_parts, column_parts, block_rows;
  Size staged_bytes;  // The most that a block copies, to put the padding around it.
  Rescale rescale;
  Epilogue epilogue;
  QCORE_FIELDS(input, batch, channels, columns, y, x, pads, zero_point, input_scales, scale_per_row,
               segment_offsets, panel_offsets, panel_columns, segments, depth, panel_width, weights,
               row_parts, column_parts, block_rows, staged_bytes, rescale, epilogue)
};

// A dense 3x3 convolution of stride 1, in tiles of 4x4 outputs. Its sums are exactly a Conv's.
struct Winograd {
  Conv conv;  // Its weights are int16, [panel][place in the tile][pair of channels][column][2].
  Size block_tiles;
  QCORE_FIELDS(conv, block_tiles)
};

// Four input rows share each 32-bit lane. `band` output rows read the same `quads` sets of four.
struct Depthwise {
  Matrix input;
  Size batch, channels;
  Axis y, x;
  Ref input_scales;  // [sample][scale or zero point][channel], padded to whole blocks.
  Size quads, band;
  bool slides;            // The filter is 3x3 and dense, with a stride of 1 or 2.
  const int8_t* weights;  // [block][row of the band][quad][x tap][channel][4]
  Size row_parts, column_parts;
  Rescale rescale;
  Epilogue epilogue;
  QCORE_FIELDS(input, batch, channels, y, x, input_scales, quads, band, slides, weights, row_parts,
               column_parts, rescale, epilogue)
};

// Element-wise: input * scale + bias if those are given, and then the epilogue.
struct Map {
  Matrix input;
  Size rows, columns;
  const float *scale, *bias;
  // If not 0, the rows form samples of this many, and the operand has one row for each sample, or
  // else one sample's rows for all of them.
  Size sample_rows;
  bool operand_per_sample;
  Epilogue epilogue;
  QCORE_FIELDS(input, rows, columns, scale, bias, sample_rows, operand_per_sample, epilogue)
};

// Float images of up to four separate planes, to channels-last bytes.
struct QuantizePlanes {
  Ref input;
  Size batch, channels, pixels;
  Matrix output;
  QCORE_FIELDS(input, batch, channels, pixels, output)
};

// Where rows go that are rounded each on a scale of its own.
struct RowRounding {
  const float* multiplier;
  Matrix output;
  Ref scales;
  QCORE_FIELDS(multiplier, output, scales)
};

struct QuantizeRows {
  Matrix input;
  Size rows, columns;
  RowRounding rounding;
  QCORE_FIELDS(input, rows, columns, rounding)
};

// Layer norm, or RMS norm if it does not centre. The rounded copy of its output is optional.
struct Normalize {
  Matrix input, output;
  Size rows, columns;
  bool centres;
  float epsilon;
  const float *scale, *bias;
  RowRounding rounding;
  QCORE_FIELDS(input, output, rows, columns, centres, epsilon, scale, bias, rounding)
};

// [sample][head][row], with dense rows.
struct Heads {
  Ref data;
  Size sample_stride, head_stride, row_stride;
  QCORE_FIELDS(data, sample_stride, head_stride, row_stride)
};

struct Attention {
  Heads query, key, value, mask, output;
  bool mask_is_bool, is_causal;
  Size batch, heads, heads_per_key, queries, keys, width, value_width;
  float scale;
  Size query_parts;
  QCORE_FIELDS(query, key, value, mask, output, mask_is_bool, is_causal, batch, heads,
               heads_per_key, queries, keys, width, value_width, scale, query_parts)
};

struct Lookup {
  Matrix indices, output;
  Size indices_per_row, rows, columns, entries;
  const int8_t* values;
  const float *scales, *multiplier;  // Per entry, and per column unless it is null.
  QCORE_FIELDS(indices, output, indices_per_row, rows, columns, entries, values, scales, multiplier)
};

// Bounds are the lowest and the highest value. Moments are the mean and the sum of the squared
// distances from it.
enum class Statistic { sum, bounds, moments };

// Per channel, over each of `parts` runs of a sample's rows.
struct Reduce {
  Matrix input;
  Size batch, rows, columns, parts;
  Statistic statistic;
  Matrix output;  // [sample][part][one number or two]
  QCORE_FIELDS(input, batch, rows, columns, parts, statistic, output)
};

// Group norm, from the moments that a Reduce found. The gains and the biases are optional.
struct NormalizeGroups {
  Matrix input, moments, output;
  Size batch, rows, columns, parts, groups;
  float epsilon;
  Ref gains, biases;
  QCORE_FIELDS(input, moments, output, batch, rows, columns, parts, groups, epsilon, gains, biases)
};

// Rounds each sample, or each channel of it, within the bounds that a Reduce found.
struct QuantizeSamples {
  Matrix input, bounds, output;
  Size batch, rows, columns, parts;
  bool per_channel;
  const float* multiplier;
  Ref scales;
  QCORE_FIELDS(input, bounds, output, batch, rows, columns, parts, per_channel, multiplier, scales)
};

// Output position i reads the taps from first[i] to first[i + 1].
struct Taps {
  Size count;
  const Size *first, *offsets;
  const float* weights;
  QCORE_FIELDS(count, first, offsets, weights)
};

// Pools, resizes or pads an image. With weights it sums its taps. Without, it takes their maximum
// as they are stored, and zero where there is none.
struct Resample {
  Matrix input;
  Size batch, sample_stride, columns;
  Taps y, x;
  Epilogue epilogue;
  QCORE_FIELDS(input, batch, sample_stride, columns, y, x, epilogue)
};

// Picks columns.
struct Gather {
  Matrix input, output;
  Size rows, columns;
  const Size* indices;
  Size shuffled_groups;  // If not 0, the indices interleave this many equal groups.
  QCORE_FIELDS(input, output, rows, columns, indices, shuffled_groups)
};

// Transposes each of a batch of dense float matrices.
struct Transpose {
  Ref input, output;
  Size batch, rows, columns;
  QCORE_FIELDS(input, output, batch, rows, columns)
};

// Copies runs of bytes between any two layouts. The tables list the innermost axis first.
struct Copy {
  Ref input, output;
  Size run, axes;
  const Size *sizes, *input_strides, *output_strides;
  QCORE_FIELDS(input, output, run, axes, sizes, input_strides, output_strides)
};

// Copies one of the caller's tensors, [sample][position][column], to a row for each live token.
struct PackTokens {
  Ref input;
  Matrix output;
  Size row_bytes;
  Size entries;  // If not 0, it holds int64 indices into a table of this size. Else floats.
  QCORE_FIELDS(input, output, row_bytes, entries)
};

// The way back, with zeros for the padding. Or only each sample's first token.
struct UnpackTokens {
  Matrix input;
  Ref output;
  Size row_bytes;
  bool only_first;
  QCORE_FIELDS(input, output, row_bytes, only_first)
};

// Adds up each sample's tokens. The divisor is optional, and its strides are by sample and column.
struct PoolTokens {
  Matrix input;
  Ref divisor, output;
  Size columns;
  QCORE_FIELDS(input, divisor, output, columns)
};

#define QCORE_OPS                                                                                  \
  Conv, Winograd, Depthwise, Map, QuantizePlanes, QuantizeRows, Reduce, QuantizeSamples, Resample, \
      Gather, Transpose, Copy, Normalize, NormalizeGroups, Attention, Lookup, PackTokens,          \
      UnpackTokens, PoolTokens

using Op = std::variant<QCORE_OPS>;

// In bytes. An axis that a tensor lacks, or repeats along, has 0.
using Strides = std::array<Size, 3>;  // [sample, head, position]

// A program for tokens is planned for some number of rows, and runs any group of samples that fits.
// Their live tokens lie packed, one sample after another, and its steps stop after the last.
struct Tokens {
  Size first_sample, samples;
  Size length;             // Of each sample in the caller's tensors, with its padding.
  const Size* starts;      // The number of live tokens before each sample of the whole batch.
  const Strides* strides;  // Of each of the caller's tensors, by its base.

  // `sample` counts from the group's first.
  Size first_row(Size sample) const { return starts[first_sample + sample] - starts[first_sample]; }
  Size rows() const { return first_row(samples); }
};

// One of the equal shares of a step's work, and what it needs from the call.
struct Task {
  Size index, count;
  uint8_t* const* bases;
  uint8_t* scratch;           // This thread's own.
  const Tokens* tokens;       // Null unless it is a program for tokens.
  const Conv* next_conv;      // Whose first weights are worth fetching early. May be null.
  bool must_repeat_in_float;  // A NaN or an infinity was rounded, or an index was out of range.
};

}  // namespace qcore
