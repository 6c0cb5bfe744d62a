// AVX2, with or without AVX-VNNI. portable.h says what each function does.
#pragma once

#include <immintrin.h>

#define QCORE_LANES 8
#include "isa/vectors.h"

namespace qcore::QCORE_ISA {
QCORE_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(b, a); }
QCORE_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(b, a); }
}  // namespace qcore::QCORE_ISA

#include "isa/emulated.h"

namespace qcore::QCORE_ISA {

constexpr int kPanelVectors = 2;
constexpr int kAccumulators = 12;

#ifdef __AVXVNNI__

constexpr int kWordInputs = 4;

using Inputs = Ints;
using Weights = Ints;

QCORE_INLINE Inputs as_inputs(Ints words) { return words; }
QCORE_INLINE Weights as_weights(Ints words) { return words; }

// Around the intrinsic, gcc 12 spills the sums.
QCORE_INLINE void dot(Ints& sums, Inputs inputs, Weights weights) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
}

QCORE_INLINE void dot_pairs(Ints& sums, Ints a, Ints b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
}

#else

constexpr int kWordInputs = 2;

// vpmaddubsw would saturate, so even and odd bytes are multiplied apart, in 16 bits.
struct Halves {
  __m256i even, odd;
};
using Inputs = Halves;
using Weights = Halves;

QCORE_INLINE Inputs as_inputs(Ints words) {
  return {(__m256i)(words & 0x00ff00ff), _mm256_srli_epi16((__m256i)words, 8)};
}

QCORE_INLINE Weights as_weights(Ints words) {
  return {_mm256_srai_epi16(_mm256_slli_epi16((__m256i)words, 8), 8),
          _mm256_srai_epi16((__m256i)words, 8)};
}

QCORE_INLINE void dot_pairs(Ints& sums, Ints a, Ints b) {
  // As one statement, or gcc gathers the products of a whole tile first, and spills them.
  Ints products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "xm"(b));
}

QCORE_INLINE void dot(Ints& sums, Inputs inputs, Weights weights) {
  dot_pairs(sums, (Ints)inputs.even, (Ints)weights.even);
  dot_pairs(sums, (Ints)inputs.odd, (Ints)weights.odd);
}

#endif

QCORE_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
QCORE_INLINE Ints round_to_ints(Floats values) { return (Ints)_mm256_cvtps_epi32(values); }

QCORE_INLINE Floats pick(const float* table, Ints indices) {
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load<Floats>(table), (__m256i)indices),
                          _mm256_permutevar8x32_ps(load<Floats>(table + 8), (__m256i)indices),
                          (Floats)(indices << 28));
}

QCORE_INLINE Ints widen(const uint8_t* bytes) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
}

QCORE_INLINE Shorts widen_to_shorts(const uint8_t* bytes) {
  return (Shorts)_mm256_cvtepu8_epi16(load<__m128i>(bytes));
}

QCORE_INLINE Shorts widen_to_shorts(const int8_t* bytes) {
  return (Shorts)_mm256_cvtepi8_epi16(load<__m128i>(bytes));
}

QCORE_INLINE Bytes narrow(Ints a, Ints b, Ints c, Ints d) {
  const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                             _mm256_packs_epi32((__m256i)c, (__m256i)d));
  return (Bytes)_mm256_permutevar8x32_epi32(packed, (__m256i)Ints{0, 4, 1, 5, 2, 6, 3, 7});
}

QCORE_INLINE void store_narrow(void* target, Ints values, Size count) {
  store_bytes<kLanes>(target, narrow(values, values, values, values), count);
}

QCORE_INLINE void interleave(const Bytes (&rows)[4], Ints (&words)[4]) {
  // Unpacking stays within 128 bits, so the rows are first dealt out across the halves.
  __m256i dealt[4];
  for (int i = 0; i < 4; ++i) {
    dealt[i] = _mm256_permutevar8x32_epi32((__m256i)rows[i], (__m256i)Ints{0, 2, 4, 6, 1, 3, 5, 7});
  }
  const __m256i pairs[2][2] = {
      {_mm256_unpacklo_epi8(dealt[0], dealt[1]), _mm256_unpacklo_epi8(dealt[2], dealt[3])},
      {_mm256_unpackhi_epi8(dealt[0], dealt[1]), _mm256_unpackhi_epi8(dealt[2], dealt[3])}};
  for (int i = 0; i < 2; ++i) {
    words[2 * i] = (Ints)_mm256_unpacklo_epi16(pairs[i][0], pairs[i][1]);
    words[2 * i + 1] = (Ints)_mm256_unpackhi_epi16(pairs[i][0], pairs[i][1]);
  }
}

}  // namespace qcore::QCORE_ISA
