// Attention masks. Most rows allow the first so many keys, and then need not be read again.
#pragma once

#include "kernels/common.h"

namespace qcore::QCORE_ISA {

struct MaskRow {
  int32_t keys;   // None from this one on has any weight.
  bool is_plain;  // Those before it are all allowed, and unbiased.
};

inline MaskRow scan_bools(const uint8_t* allowed, int32_t keys) {
  const auto gap = static_cast<const uint8_t*>(std::memchr(allowed, 0, keys));
  if (!gap) return {keys, true};
  const int32_t first_gap = gap - allowed;
  return std::memchr(gap, 1, keys - first_gap) ? MaskRow{keys, false} : MaskRow{first_gap, true};
}

inline MaskRow scan_biases(const float* biases, int32_t keys) {
  int32_t unbiased = 0, key;
  while (unbiased < keys && biases[unbiased] == 0) ++unbiased;
  for (key = unbiased; key < keys && biases[key] < -1e30f;) ++key;
  return unbiased && key == keys ? MaskRow{unbiased, true} : MaskRow{keys, false};
}

// `mask` is the query's row, or null.
inline MaskRow scan_mask(const Attention& step, const uint8_t* mask, Size query) {
  const int32_t keys = step.is_causal ? min(query + 1, step.keys) : step.keys;
  if (!mask) return {keys, true};
  return step.mask_is_bool ? scan_bools(mask, keys)
                           : scan_biases(reinterpret_cast<const float*>(mask), keys);
}

inline void apply_mask(const Attention& step, const uint8_t* mask, Size keys,
                       float* __restrict scores) {
  if (step.mask_is_bool) {
    for (Size key = 0; key < keys; ++key) scores[key] = mask[key] ? scores[key] : -kInfinity;
  } else {
    const auto biases = reinterpret_cast<const float*>(mask);
    for (Size key = 0; key < keys; ++key) scores[key] += biases[key];
  }
}

}  // namespace qcore::QCORE_ISA
