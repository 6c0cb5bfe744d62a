#include "masks.h"

#include <algorithm>
#include <cstring>

namespace qcore {
namespace {

MaskRow scan_bools(const uint8_t* allowed, int32_t keys) {
  const auto gap = static_cast<const uint8_t*>(std::memchr(allowed, 0, keys));
  if (!gap) return {keys, true};
  const int32_t first_gap = gap - allowed;
  return std::memchr(gap, 1, keys - first_gap) ? MaskRow{keys, false} : MaskRow{first_gap, true};
}

MaskRow scan_biases(const float* biases, int32_t keys) {
  int32_t unbiased = 0, key;
  while (unbiased < keys && biases[unbiased] == 0) ++unbiased;
  for (key = unbiased; key < keys && biases[key] < -1e30f;) ++key;
  return unbiased && key == keys ? MaskRow{unbiased, true} : MaskRow{keys, false};
}

// Each of these extends `live` as far as one sample of the witness demands.
Size reach_of_mask(const Witness& mask, const uint8_t* sample, Size length, Size live) {
  const auto [_, head_stride, row_stride] = mask.strides;
  for (Size head = 0; head < (head_stride ? mask.count : 1); ++head) {
    for (Size row = 0; row < (row_stride ? length : 1) && live < length; ++row) {
      const uint8_t* entries = sample + head * head_stride + row * row_stride;
      live = std::max<Size>(live,
                            scan_mask(entries, mask.kind == Witness::Kind::bool_mask, length).keys);
    }
  }
  return live;
}

Size reach_of_factor(const Witness& factor, const uint8_t* sample, Size length, Size live) {
  for (; length > live; --length) {
    const auto row = reinterpret_cast<const float*>(sample + (length - 1) * factor.strides[2]);
    if (std::any_of(row, row + factor.count, [](float value) { return value != 0; })) break;
  }
  return length;
}

}  // namespace

MaskRow scan_mask(const uint8_t* row, bool is_bool, int32_t keys) {
  return is_bool ? scan_bools(row, keys) : scan_biases(reinterpret_cast<const float*>(row), keys);
}

std::vector<Size> live_lengths(const std::vector<Witness>& witnesses,
                               const std::vector<uintptr_t>& tensors, Size samples, Size length) {
  std::vector<Size> lengths(samples, witnesses.empty() ? length : 1);
  for (const Witness& witness : witnesses) {
    const auto reach = witness.kind == Witness::Kind::factor ? reach_of_factor : reach_of_mask;
    const auto first = reinterpret_cast<const uint8_t*>(tensors[witness.tensor]);
    for (Size sample = 0; sample < samples; ++sample)
      lengths[sample] =
          reach(witness, first + sample * witness.strides[0], length, lengths[sample]);
  }
  return lengths;
}

}  // namespace qcore
