// What the mask says of one head's queries: how many keys each reads, and with what biases.
#pragma once

#include "kernels/softmax.h"
#include "masks.h"

namespace qcore::QCORE_ISA {

// In keys, for some queries together.
struct Reach {
  Size plain;  // All of them read these, without a bias.
  Size any;    // None reads beyond these.
};

class HeadMask {
 public:
  // `rows` has room for every query.
  HeadMask(const Attention& step, const Task& task, MaskRow* rows)
      : step_(step), task_(task), rows_(rows) {}

  // Most masks are the same for every head, and are then read once.
  void select(Size sample, Size head, Span queries) {
    const uint8_t* first = step_.mask.data ? head_of(task_, step_.mask, sample, head) : nullptr;
    if (first == first_ && queries.begin == queries_.begin && queries.end == queries_.end) return;
    first_ = first, queries_ = queries;
    for (Size query = queries.begin; query < queries.end; ++query) {
      const int32_t most = step_.is_causal ? min(query + 1, step_.keys) : step_.keys;
      const bool repeats = query > queries.begin && !step_.mask.row_stride && !step_.is_causal;
      rows_[query] = repeats ? rows_[query - 1]
                     : first ? scan_mask(entries(query), step_.mask_is_bool, most)
                             : MaskRow{most, true};
      if (!rows_[query].is_plain) {
        for (Size at = 64; at < min<Size>(step_.mask.row_stride, 512); at += 64)
          __builtin_prefetch(entries(query) + at);
      }
    }
    overall_ = measure(queries);
  }

  Reach reach(Span tile) const { return overall_.plain == overall_.any ? overall_ : measure(tile); }

  // Fills some of [vector of keys][query of the tile], with minus infinity where masked.
  void write_biases(Span tile, Span vectors, Floats* biases) const {
    for (int q = 0; q < kQueries; ++q) {
      const Size query = min(tile.begin + q, tile.end - 1);
      const auto [keys, is_plain] = rows_[query];
      const uint8_t* const row = is_plain ? nullptr : entries(query);
      for (Size v = vectors.begin; v < vectors.end; ++v) {
        const int32_t count = min<Size>(keys - v * kLanes, kLanes);
        const Floats bias = row && count > 0 ? read(row, v * kLanes, count) : Floats{};
        biases[v * kQueries + q] = lane_numbers() < count ? bias : splat(-kInfinity);
      }
    }
  }

 private:
  const uint8_t* entries(Size query) const { return first_ + query * step_.mask.row_stride; }

  QCORE_INLINE Floats read(const uint8_t* row, Size key, Size count) const {
    if (!step_.mask_is_bool) return load_floats(row + 4 * key, count);
    uint8_t last[kLanes]{};  // The caller's tensor may end within the vector.
    if (count < kLanes) std::memcpy(last, row + key, count);
    return widen(count < kLanes ? last : row + key) ? Floats{} : splat(-kInfinity);
  }

  Reach measure(Span queries) const {
    Reach reach{step_.keys, 1};
    for (Size query = queries.begin; query < queries.end; ++query) {
      const auto [keys, is_plain] = rows_[query];
      reach = {min<Size>(reach.plain, is_plain ? keys : 0), max<Size>(reach.any, keys)};
    }
    return reach;
  }

  const Attention& step_;
  const Task& task_;
  MaskRow* rows_;
  const uint8_t* first_ = nullptr;
  Span queries_{0, 0};
  Reach overall_{};
};

}  // namespace qcore::QCORE_ISA
