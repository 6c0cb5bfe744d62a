// Scaled dot-product attention, one head at a time, with the scores of a few queries in the cache.
//
// Both products run on 16-bit integers, twice as fast as floats and far finer than the 8-bit layers
// around them. A 32-bit lane pairs element i of a row with element i + kLanes.
#pragma once

#include "kernels/activation.h"
#include "kernels/mask.h"
#include "kernels/move.h"

namespace qcore::QCORE_ISA {

constexpr int kQueries = kAccumulators / kPanelVectors;
constexpr int kPairedLanes = 2 * kLanes;

QCORE_INLINE Ints pair(Floats low, Floats high) {
  return (round_to_ints(low) & 0xffff) | (round_to_ints(high) << 16);
}

// The lanes that `count` paired elements occupy.
inline Size pairs_in(Size count) {
  return count / kPairedLanes * kLanes + min<Size>(count % kPairedLanes, kLanes);
}

// The rows of one head of the queries, the keys or the values. Past its edges, it is zero.
class Head {
 public:
  Head(const Task& task, const Heads& heads, Size sample, Size head, Size rows, Size columns)
      : first_(address(task, heads.data) + sample * heads.sample_stride + head * heads.head_stride),
        stride_(heads.row_stride),
        rows_(rows),
        columns_(columns) {}

  QCORE_INLINE Floats at(Size row, Size column) const {
    if (row >= rows_ || column >= columns_) return Floats{};
    const uint8_t* source = first_ + row * stride_ + 4 * column;
    return column + kLanes <= columns_ ? load<Floats>(source)
                                       : load_floats(source, columns_ - column);
  }

  // The step at which its largest magnitude becomes `limit`.
  float step_for(float limit, Task& task) const {
    // As integers, magnitudes keep their order, and infinity and NaN come last.
    Ints peaks{};
    for (Size column = 0; column < columns_; column += kLanes) {
      const Size count = min<Size>(kLanes, columns_ - column);
      _Pragma("GCC unroll 4") for (Size row = 0; row < rows_; ++row) {
        peaks =
            max(peaks, (Ints)load_floats(first_ + row * stride_ + 4 * column, count) & 0x7fffffff);
      }
    }
    FiniteCheck check;
    check.add((Floats)peaks);
    check.report(task);
    return max(max_of((Floats)peaks) / limit, 1e-30f);
  }

 private:
  const uint8_t* first_;
  Size stride_, rows_, columns_;
};

// results[query][vector] = factors[query] * sum over i of left[query][i] . right[i][vector]
struct PairProduct {
  const int32_t* left;
  Size left_stride;
  const Ints* right;
  Size right_stride, depth;
  const float* factors;
  Floats* results;
  Size result_stride;

  template <int kVectors>
  QCORE_INLINE void tile(Size first) const {
    Ints sums[kQueries][kVectors];
    QCORE_UNROLL
    for (int i = 0; i < kQueries * kVectors; ++i) sums[i / kVectors][i % kVectors] = Ints{};
    Size i = 0;
    do {
      QCORE_UNROLL
      for (int q = 0; q < kQueries; ++q) {
        const Ints pairs = left[q * left_stride + i] + Ints{};
        QCORE_UNROLL
        for (int v = 0; v < kVectors; ++v)
          dot_pairs(sums[q][v], pairs, right[i * right_stride + first + v]);
      }
    } while (++i < depth);
    QCORE_UNROLL
    for (int i = 0; i < kQueries * kVectors; ++i) {
      const int q = i / kVectors, v = i % kVectors;
      results[q * result_stride + first + v] = to_floats(sums[q][v]) * factors[q];
    }
  }

  [[gnu::noinline]] void run(Size vectors) const {
    const PairProduct copy = *this;
    for (Size first = 0; first < vectors; first += kPanelVectors) {
      with_constant<1, kPanelVectors>(min<Size>(kPanelVectors, vectors - first),
                                      [&](auto width) QCORE_LAMBDA { copy.tile<width>(first); });
    }
  }
};

// [pair of features][vector of keys]
inline void pack_keys(const Head head, float factor, Size keys, Size width, Ints* packed,
                      Size stride) {
  for (Size key = 0; key < keys; key += kLanes) {
    for (Size column = 0; column < width; column += kPairedLanes) {
      Floats square[kLanes];
      QCORE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = (Floats)pair(head.at(key + i, column) * factor,
                                 head.at(key + i, column + kLanes) * factor);
      transpose(square);
      QCORE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        packed[(column / 2 + i) * stride + key / kLanes] = (Ints)square[i];
    }
  }
}

// [pair of keys][vector of features]
inline void pack_values(const Head head, float factor, Size keys, Size width, Ints* packed) {
  for (Size i = 0; i < pairs_in(keys); ++i) {
    const Size key = i / kLanes * kPairedLanes + i % kLanes;
    for (Size column = 0; column < width; column += kLanes)
      *packed++ = pair(head.at(key, column) * factor, head.at(key + kLanes, column) * factor);
  }
}

// The products of a row of weights and any values stay within 32 bits.
constexpr float kValueLimit = 16000, kWeightLimit = 32000, kWeightSumLimit = 100000;

// Turns rows of scores into paired weights, in place. `factors` gets what normalizes each row.
inline void softmax(Floats* scores, Size stride, Size vectors, float (&factors)[kQueries],
                    Task& task) {
  Floats peaks[kQueries], sums[kQueries];
  const auto each_query = [](auto body) QCORE_LAMBDA {
    QCORE_UNROLL
    for (int q = 0; q < kQueries; ++q) body(q);
  };
  // Starting from a finite peak, a row that is wholly masked gets no weights, as in torch.
  each_query([&](int q) QCORE_LAMBDA { peaks[q] = splat(-__FLT_MAX__), sums[q] = Floats{}; });
  for (Size v = 0; v < vectors; ++v) {
    each_query([&](int q) QCORE_LAMBDA { peaks[q] = max(peaks[q], scores[q * stride + v]); });
  }
  each_query([&](int q) QCORE_LAMBDA { peaks[q] = splat(max_of(peaks[q])); });
  for (Size v = 0; v < vectors; ++v) {
    each_query([&](int q) QCORE_LAMBDA {
      Floats& score = scores[q * stride + v];
      sums[q] += score = exp2((score - peaks[q]) * kLog2E);
    });
  }
  float gains[kQueries];
  each_query([&](int q) QCORE_LAMBDA { factors[q] = sum_of(sums[q]); });
  for (int q = 0; q < kQueries; ++q) {
    const float sum = max(factors[q], 1.0f);
    task.must_repeat_in_float |= sum != sum;
    gains[q] = min(kWeightLimit, kWeightSumLimit / sum);
    factors[q] = 1 / (gains[q] * sum);
  }
  for (Size v = 0; v < vectors; v += 2) {
    each_query([&](int q) QCORE_LAMBDA {
      Floats* const row = scores + q * stride;
      row[v / 2] =
          (Floats)pair(row[v] * gains[q], v + 1 < vectors ? row[v + 1] * gains[q] : Floats{});
    });
  }
}

class Attender {
 public:
  Attender(const Attention& step, Task& task)
      : step_(step),
        task_(task),
        key_vectors_(ceil_div(step.keys, kLanes) | 1),
        width_pairs_(round_up(step.width, kPairedLanes) / 2),
        value_vectors_(ceil_div(step.value_width, kLanes)) {
    keys_ = reinterpret_cast<Ints*>(task.scratch);
    values_ = keys_ + width_pairs_ * key_vectors_;
    queries_ = values_ + pairs_in(step.keys) * value_vectors_;
    scores_ = reinterpret_cast<Floats*>(queries_ + kQueries * width_pairs_ / kLanes);
    results_ = scores_ + kQueries * key_vectors_;
    mask_rows_ = reinterpret_cast<MaskRow*>(results_ + kQueries * value_vectors_);
  }

  void attend(Size sample, Size head, Span rows) {
    const Size keys = scan(sample, head, rows), shared_head = head / step_.heads_per_key;
    const Head query(task_, step_.query, sample, head, step_.queries, step_.width);
    const Head key(task_, step_.key, sample, shared_head, step_.keys, step_.width);
    const Head value(task_, step_.value, sample, shared_head, step_.keys, step_.value_width);
    const float limit = min(__builtin_sqrtf(2e9f / step_.width), kWeightLimit);
    const float query_step = query.step_for(limit, task_), key_step = key.step_for(limit, task_);
    const float value_step = value.step_for(kValueLimit, task_);
    pack_keys(key, 1 / key_step, keys, step_.width, keys_, key_vectors_);
    pack_values(value, 1 / value_step, keys, step_.value_width, values_);

    for (Size first = rows.begin; first < rows.end; first += kQueries) {
      const Span tile{first, min(first + kQueries, rows.end)};
      float factors[kQueries];
      for (float& factor : factors) factor = query_step * key_step * step_.scale;
      const Size reach = score(query, 1 / query_step, tile, factors);
      softmax(scores_, key_vectors_, ceil_div(reach, kLanes), factors, task_);
      for (float& factor : factors) factor *= value_step;
      PairProduct{reinterpret_cast<int32_t*>(scores_),
                  key_vectors_ * kLanes,
                  values_,
                  value_vectors_,
                  pairs_in(reach),
                  factors,
                  results_,
                  value_vectors_}
          .run(value_vectors_);
      store_results(sample, head, tile);
    }
  }

 private:
  const uint8_t* mask_of(Size query) const {
    return mask_ ? mask_ + query * step_.mask.row_stride : nullptr;
  }

  // Returns how many keys any of the rows reads.
  Size scan(Size sample, Size head, Span rows) {
    const Heads& mask = step_.mask;
    const uint8_t* first = mask.data ? address(task_, mask.data) + sample * mask.sample_stride +
                                           head * mask.head_stride
                                     : nullptr;
    const bool is_known =
        first == mask_ && rows.begin == scanned_.begin && rows.end == scanned_.end;
    mask_ = first, scanned_ = rows;
    Size keys = 1;
    for (Size row = rows.begin; row < rows.end; ++row) {
      if (!is_known) mask_rows_[row] = scan_mask(step_, mask_of(row), row);
      keys = max<Size>(keys, mask_rows_[row].keys);
    }
    return keys;
  }

  // Fills `scores_`, with minus infinity where masked. Returns how many keys the tile reads.
  Size score(const Head query, float factor, Span tile, const float* factors) {
    Ints* packed = queries_;
    Size reach = 1;
    for (Size row = tile.begin; row < tile.begin + kQueries; ++row) {
      for (Size column = 0; column < step_.width; column += kPairedLanes)
        *packed++ = pair(query.at(row, column) * factor, query.at(row, column + kLanes) * factor);
      if (row < tile.end) reach = max<Size>(reach, mask_rows_[row].keys);
    }
    const Size vectors = ceil_div(reach, kLanes);
    PairProduct{reinterpret_cast<int32_t*>(queries_),
                width_pairs_,
                keys_,
                key_vectors_,
                pairs_in(step_.width),
                factors,
                scores_,
                key_vectors_}
        .run(vectors);
    for (Size row = tile.begin; row < tile.end; ++row) {
      Floats* const scores = scores_ + (row - tile.begin) * key_vectors_;
      const auto [keys, is_plain] = mask_rows_[row];
      if (!is_plain) apply_mask(step_, mask_of(row), keys, reinterpret_cast<float*>(scores));
      for (int32_t v = keys / kLanes; v < vectors; ++v)
        scores[v] = lane_numbers() < keys - v * kLanes ? scores[v] : splat(-kInfinity);
    }
    return reach;
  }

  void store_results(Size sample, Size head, Span tile) const {
    const Heads& output = step_.output;
    uint8_t* const first =
        address(task_, output.data) + sample * output.sample_stride + head * output.head_stride;
    const Floats* result = results_;
    for (Size row = tile.begin; row < tile.end; ++row) {
      for (Size column = 0; column < step_.value_width; column += kLanes) {
        store_floats(first + row * output.row_stride + 4 * column, *result++,
                     min<Size>(kLanes, step_.value_width - column));
      }
    }
  }

  const Attention& step_;
  Task& task_;
  const Size key_vectors_;  // Odd, so that rows do not compete for the same cache sets.
  const Size width_pairs_, value_vectors_;
  Ints *keys_, *values_, *queries_;
  Floats *scores_, *results_;
  MaskRow* mask_rows_;
  const uint8_t* mask_ = nullptr;
  Span scanned_{0, 0};
};

inline void run(const Attention& step, Task& task) {
  Attender attender(step, task);
  const Span units = share(step.batch * step.heads * step.query_parts, task);
  for (Size unit = units.begin; unit < units.end; ++unit) {
    const Size head = unit / step.query_parts;
    attender.attend(head / step.heads, head % step.heads,
                    share(step.queries, unit % step.query_parts, step.query_parts));
  }
}

}  // namespace qcore::QCORE_ISA
