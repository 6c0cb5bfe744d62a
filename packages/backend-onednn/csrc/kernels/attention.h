// Scaled dot-product attention, one head at a time, with the scores of a few queries in the cache.
//
// Both products run on 16-bit integers, twice as fast as floats and far finer than the 8-bit layers
// around them.
#pragma once

#include "kernels/pairs.h"
#include "kernels/softmax.h"
#include "masks.h"

namespace qcore::QCORE_ISA {

constexpr int kQueries = kPairRows;

// A tile of queries against any number of vectors.
struct PairProduct {
  PairOperands operands;
  const float *row_factors, *column_factors;  // Both, or neither.
  Floats* results;
  Size result_stride;

  template <int kVectors>
  QCORE_INLINE void tile(Size first) const {
    PairOperands panel = operands;
    panel.right += first;
    Ints sums[kQueries][kVectors];
    panel.multiply(sums, [] {});
    with_constant<0, 1>(bool(row_factors), [&](auto has_factors) QCORE_LAMBDA {
      QCORE_UNROLL
      for (int i = 0; i < kQueries * kVectors; ++i) {
        const int v = i / kQueries, q = i % kQueries;
        Floats result = to_floats(sums[q][v]);
        if constexpr (has_factors)
          result = result * load<Floats>(column_factors + (first + v) * kLanes) * row_factors[q];
        results[q * result_stride + first + v] = result;
      }
    });
  }

  [[gnu::noinline]] void run(Size vectors) const {
    const PairProduct copy = *this;
    for (Size first = 0; first < vectors; first += kPanelVectors) {
      with_constant<1, kPanelVectors>(min<Size>(kPanelVectors, vectors - first),
                                      [&](auto width) QCORE_LAMBDA { copy.tile<width>(first); });
    }
  }
};

inline void apply_mask(const Attention& step, const uint8_t* mask, Size keys,
                       float* __restrict scores) {
  if (step.mask_is_bool) {
    for (Size key = 0; key < keys; ++key) scores[key] = mask[key] ? scores[key] : -kInfinity;
  } else {
    const auto biases = reinterpret_cast<const float*>(mask);
    for (Size key = 0; key < keys; ++key) scores[key] += biases[key];
  }
}

class Attender {
 public:
  Attender(const Attention& step, Task& task)
      : step_(step),
        task_(task),
        key_vectors_((ceil_div(step.keys, kLanes) + 1) | 1),
        width_pairs_(round_up(step.width, kPairedLanes) / 2),
        value_vectors_(ceil_div(step.value_width, kLanes)) {
    keys_ = reinterpret_cast<Ints*>(task.scratch);
    values_ = keys_ + width_pairs_ * key_vectors_;
    queries_ = values_ + pairs_in(step.keys) * value_vectors_;
    scores_ = reinterpret_cast<Floats*>(queries_ + kQueries * width_pairs_ / kLanes);
    weights_ = scores_ + kQueries * key_vectors_;
    results_ = weights_ + kQueries * key_vectors_;
    // Tiles and pairs reach past the last row.
    float* free = reinterpret_cast<float*>(results_ + kQueries * value_vectors_);
    const auto take = [&](Size rows) {
      const Size room = round_up(rows, kLanes) + kPairedLanes;
      return Steps{std::exchange(free, free + room), std::exchange(free, free + room)};
    };
    query_steps_ = take(step.queries), key_steps_ = take(step.keys), value_steps_ = take(step.keys);
    mask_rows_ = reinterpret_cast<MaskRow*>(free);
  }

  void attend(Size sample, Size head, Span rows) {
    const Size keys = scan(sample, head, rows), shared_head = head / step_.heads_per_key;
    const Head query(task_, step_.query, sample, head, step_.queries, step_.width);
    const Head key(task_, step_.key, sample, shared_head, step_.keys, step_.width);
    const Head value(task_, step_.value, sample, shared_head, step_.keys, step_.value_width);
    const float limit = min(__builtin_sqrtf(2e9f / step_.width), kValueLimit);
    query.find_steps({rows.begin, rows.end + kQueries}, limit, query_steps_, task_);
    key.find_steps({0, step_.keys}, limit, key_steps_, task_);
    pack_keys(key, key_steps_.inverses, keys, step_.width, keys_, key_vectors_);
    const float largest =
        value.find_steps({0, round_up(step_.keys, kPairedLanes)}, kValueLimit, value_steps_, task_);
    pack_values(value, value_steps_.inverses, keys, step_.value_width, values_);
    for (Size i = 0; i < keys; i += kLanes) {
      store(key_steps_.sizes + i, load<Floats>(key_steps_.sizes + i) * step_.scale);
      // A row of zeros can have any step.
      const Floats size = load<Floats>(value_steps_.sizes + i);
      store(value_steps_.sizes + i,
            max(size / largest, size <= kLeastStep ? splat(0x1p-20f) : Floats{}));
    }

    for (Size first = rows.begin; first < rows.end; first += kQueries) {
      const Span tile{first, min(first + kQueries, rows.end)};
      const Size reach = score(query, tile);
      float factors[kQueries];
      weigh(ceil_div(reach, kLanes), factors);
      const PairOperands operands{reinterpret_cast<int32_t*>(weights_), key_vectors_ * kLanes,
                                  values_, value_vectors_, pairs_in(reach)};
      PairProduct{operands, nullptr, nullptr, results_, value_vectors_}.run(value_vectors_);
      for (float& factor : factors) factor *= largest;
      store_results(sample, head, tile, factors);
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
      if (!is_known) {
        const int32_t most = step_.is_causal ? min(row + 1, step_.keys) : step_.keys;
        mask_rows_[row] =
            mask_ ? scan_mask(mask_of(row), step_.mask_is_bool, most) : MaskRow{most, true};
      }
      keys = max<Size>(keys, mask_rows_[row].keys);
    }
    return keys;
  }

  // Fills `scores_`, with minus infinity where masked. Returns how many keys the tile reads.
  Size score(const Head query, Span tile) {
    pack_queries<kQueries>(query, query_steps_.inverses, tile.begin, step_.width, queries_);
    Size reach = 1;
    for (Size row = tile.begin; row < tile.end; ++row)
      reach = max<Size>(reach, mask_rows_[row].keys);
    const Size vectors = ceil_div(reach, kLanes);
    const PairOperands operands{reinterpret_cast<int32_t*>(queries_), width_pairs_, keys_,
                                key_vectors_, pairs_in(step_.width)};
    PairProduct{operands, query_steps_.sizes + tile.begin, key_steps_.sizes, scores_, key_vectors_}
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

  [[gnu::noinline]] void weigh(Size vectors, float (&factors)[kQueries]) const {
    const auto softmax = [=, *this](int q) QCORE_LAMBDA {
      return Softmax(scores_ + q * key_vectors_, value_steps_.sizes, weights_ + q * key_vectors_,
                     vectors);
    };
    Softmax::Sums sums[kQueries];
    // In two rounds, so that the next row hides the wait for each sum.
    for (int q = 0; q < kQueries; ++q) sums[q] = softmax(q).raise();
    for (int q = 0; q < kQueries; ++q) factors[q] = softmax(q).round(sums[q], task_);
  }

  void store_results(Size sample, Size head, Span tile, const float* factors) const {
    const Heads& output = step_.output;
    uint8_t* const first =
        address(task_, output.data) + sample * output.sample_stride + head * output.head_stride;
    const Floats* result = results_;
    for (Size row = tile.begin, stride = output.row_stride, width = step_.value_width;
         row < tile.end; ++row) {
      const float factor = factors[row - tile.begin];
      for_each_vector(width, [&](Size column, Size count) QCORE_LAMBDA {
        store_floats(first + row * stride + 4 * column, *result++ * factor, count);
      });
    }
  }

  const Attention& step_;
  Task& task_;
  const Size key_vectors_;  // Odd, so that rows do not compete for the same cache sets.
  const Size width_pairs_, value_vectors_;
  Ints *keys_, *values_, *queries_;
  Floats *scores_, *weights_, *results_;
  Steps query_steps_, key_steps_, value_steps_;
  MaskRow* mask_rows_;
  const uint8_t* mask_ = nullptr;
  Span scanned_{0, 0};
};

inline void attend_share(const Attention& step, Task& task) {
  Attender attender(step, task);
  const Span units = share(step.batch * step.heads * step.query_parts, task);
  for (Size unit = units.begin; unit < units.end; ++unit) {
    const Size head = unit / step.query_parts;
    const Span rows = share(step.queries, unit % step.query_parts, step.query_parts);
    if (rows.size()) attender.attend(head / step.heads, head % step.heads, rows);
  }
}

// The step for one sample of a program for tokens.
inline Attention of_sample(Attention step, const Tokens& tokens, Size sample) {
  const Size first_row = tokens.first_row(sample);
  step.queries = step.keys = tokens.first_row(sample + 1) - first_row;
  for (Heads* each : {&step.query, &step.key, &step.value, &step.output})
    each->data.offset += first_row * each->row_stride;
  if (step.mask.data) {
    const Strides& strides = tokens.strides[step.mask.data.base];
    step.mask.data.offset = (tokens.first_sample + sample) * strides[0];
    step.mask.head_stride = strides[1], step.mask.row_stride = strides[2];
  }
  return step;
}

inline void run(const Attention& step, Task& task) {
  if (!task.tokens) return attend_share(step, task);
  for (Size sample = 0; sample < task.tokens->samples; ++sample)
    attend_share(of_sample(step, *task.tokens, sample), task);
}

}  // namespace qcore::QCORE_ISA
