// Attention masks. Most rows allow the first so many keys, and then need not be read again.
#pragma once

#include <vector>

#include "steps.h"

namespace qcore {

struct MaskRow {
  int32_t keys;   // None from this one on has any weight.
  bool is_plain;  // Those before it are all allowed, and unbiased.
};

// The first `keys` entries of a query's row, which are bools or else floats.
MaskRow scan_mask(const uint8_t* row, bool is_bool, int32_t keys);

// One of the caller's tensors that can show a token to be padding.
struct Witness {
  enum class Kind { bool_mask, float_mask, factor } kind;
  Size tensor;
  Strides strides;
  Size count;  // A mask's heads, or a factor's columns.
};

// For each sample, up to the last token that a mask lets through or that a factor keeps.
std::vector<Size> live_lengths(const std::vector<Witness>& witnesses,
                               const std::vector<uintptr_t>& tensors, Size samples, Size length);

}  // namespace qcore
