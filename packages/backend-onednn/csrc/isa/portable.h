// Plain C++ for any CPU. It defines what every instruction set's header must provide.
#pragma once

#define QCORE_LANES 4
#include "isa/emulated.h"

namespace qcore::QCORE_ISA {

// A matrix tile is at most this many vectors wide, and holds at most this many.
constexpr int kPanelVectors = 2;
constexpr int kAccumulators = 8;
// A matrix tile multiplies 4 bytes per lane by `dot`, or else 2 int16 by `dot_pairs`.
constexpr int kWordInputs = 2;

// Four uint8 inputs, or four int8 weights, per lane, in whatever form `dot` likes best.
struct Quads {
  Ints byte[4];
};
using Inputs = Quads;
using Weights = Quads;

QCORE_INLINE Inputs as_inputs(Ints words) {
  return {{words & 255, (words >> 8) & 255, (words >> 16) & 255, (words >> 24) & 255}};
}

QCORE_INLINE Weights as_weights(Ints words) {
  Quads weights = as_inputs(words);
  for (Ints& byte : weights.byte) byte = (byte ^ 128) - 128;
  return weights;
}

// Adds each lane's four products to its sum. Nothing may saturate.
QCORE_INLINE void dot(Ints& sums, const Inputs& inputs, const Weights& weights) {
  for (int i = 0; i < 4; ++i) sums += inputs.byte[i] * weights.byte[i];
}

// The same for two int16 per lane. The sums wrap around.
QCORE_INLINE void dot_pairs(Ints& sums, Ints a, Ints b) {
  const auto low = [](Ints words) { return ((words & 0xffff) ^ 0x8000) - 0x8000; };
  sums = (Ints)((Words)sums + (Words)(low(a) * low(b)) + (Words)((a >> 16) * (b >> 16)));
}

// a * b + c, rounded once.
QCORE_INLINE Floats fma(Floats a, Floats b, Floats c) {
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

// To the nearest, ties to even. The result for NaN and beyond int32 is arbitrary.
QCORE_INLINE Ints round_to_ints(Floats values) {
  Ints rounded;
  for (int i = 0; i < kLanes; ++i) rounded[i] = __builtin_lrintf(values[i]);
  return rounded;
}

// From a table of 16, by the low four bits of each lane.
QCORE_INLINE Floats pick(const float* table, Ints indices) {
  indices &= 15;
  return Floats{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

// One byte into each lane.
QCORE_INLINE Ints widen(const uint8_t* bytes) {
  return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
}

template <class Byte>
QCORE_INLINE Shorts widen_to_shorts(const Byte* bytes) {
  return Shorts{bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], bytes[6], bytes[7]};
}

// The lanes of four vectors in order, each saturated to a byte.
QCORE_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d) {
  const Ints all[] = {a, b, c, d};
  Bytes bytes;
  for (int i = 0; i < kVectorBytes; ++i) {
    const int32_t value = all[i / kLanes][i % kLanes];
    bytes[i] = value < 0 ? 0 : value > 255 ? 255 : value;
  }
  return bytes;
}

// Stores the first `count` lanes as bytes. Each is within 0..255.
QCORE_INLINE void store_narrow(void* target, Ints values, Size count) {
  store_bytes<kLanes>(target, narrow(values, values, values, values), count);
}

// Counting on through `words`, lane i gets byte i of each of the four rows.
QCORE_INLINE void interleave(const Bytes (&rows)[4], Ints (&words)[4]) {
  for (int word = 0; word < 4; ++word) {
    Bytes mixed;
    for (int i = 0; i < kVectorBytes; ++i) mixed[i] = rows[i % 4][word * kLanes + i / 4];
    words[word] = (Ints)mixed;
  }
}

}  // namespace qcore::QCORE_ISA
