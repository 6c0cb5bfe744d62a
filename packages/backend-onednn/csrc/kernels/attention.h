// Scaled dot-product attention, one head at a time, with the scores of a few queries in the cache.
//
// Both products run on 16-bit integers, twice as fast as floats and far finer than the 8-bit layers
// around them. A 32-bit lane pairs element i of a row with element i + kLanes.
#pragma once

#include "kernels/activation.h"
#include "kernels/move.h"
#include "kernels/pairs.h"
#include "kernels/quantize.h"
#include "masks.h"

namespace qcore::QCORE_ISA {

constexpr int kQueries = kPairRows;
constexpr int kPairedLanes = 2 * kLanes;

// Rounds both, times `factor`, to int16.
QCORE_INLINE Ints pair(Floats low, Floats high, Floats factor) {
  return (round_in_low_bits(low, factor) & 0xffff) | (round_in_low_bits(high, factor) << 16);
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

  // Calls `body(at)` with a function like `at`, for a rectangle that ends before these.
  template <class Body>
  QCORE_INLINE void within(Size rows, Size columns, Body body) const {
    if (rows > rows_ || columns > columns_)
      return body([&](Size row, Size column) QCORE_LAMBDA { return at(row, column); });
    body([&](Size row, Size column)
             QCORE_LAMBDA { return load<Floats>(first_ + row * stride_ + 4 * column); });
  }

  // The step at which its largest magnitude becomes `limit`.
  float step_for(float limit, Task& task) const {
    // As integers, magnitudes keep their order, and infinity and NaN come last.
    Ints peaks{};
    for (Size row = 0; row < rows_; ++row) {
      Ints peak{};
      for_each_vector(columns_, [&](Size column, Size count) QCORE_LAMBDA {
        peak =
            max(peak, (Ints)load_floats(first_ + row * stride_ + 4 * column, count) & 0x7fffffff);
      });
      peaks = max(peaks, peak);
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

// A tile of queries against any number of vectors, times a factor.
struct PairProduct {
  PairOperands operands;
  float factor;
  Floats* results;
  Size result_stride;

  template <int kVectors>
  QCORE_INLINE void tile(Size first) const {
    PairOperands panel = operands;
    panel.right += first;
    Ints sums[kQueries][kVectors];
    panel.multiply(sums, [] {});
    QCORE_UNROLL
    for (int i = 0; i < kQueries * kVectors; ++i) {
      const int q = i / kVectors, v = i % kVectors;
      results[q * result_stride + first + v] = to_floats(sums[q][v]) * factor;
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
      head.within(key + kLanes, column + kPairedLanes, [&](auto at) QCORE_LAMBDA {
        QCORE_UNROLL
        for (int i = 0; i < kLanes; ++i)
          square[i] =
              (Floats)pair(at(key + i, column), at(key + i, column + kLanes), splat(factor));
      });
      transpose(square);
      QCORE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        packed[(column / 2 + i) * stride + key / kLanes] = (Ints)square[i];
    }
  }
}

// [pair of keys][vector of features]
inline void pack_values(const Head head, float factor, Size keys, Size width, Ints* packed) {
  for (Size first = 0; first < keys; first += kPairedLanes) {
    head.within(first + kPairedLanes, round_up(width, kLanes), [&](auto at) QCORE_LAMBDA {
      for (Size key = first; key < min(first + kLanes, keys); ++key) {
        for (Size column = 0; column < width; column += kLanes)
          *packed++ = pair(at(key, column), at(key + kLanes, column), splat(factor));
      }
    });
  }
}

// The products of a row of weights and any values stay within 32 bits.
constexpr float kValueLimit = 32000, kWeightSum = 32000;

// One query's scores, and room for their weights.
class Softmax {
 public:
  Softmax(Floats* scores, Floats* weights, Size vectors)
      : scores_(scores), weights_(weights), vectors_(vectors) {}

  // Returns the sum of the powers.
  QCORE_INLINE float raise() const {
    Floats sum{};
    for (Size v = 0; v < vectors_; ++v) sum += weights_[v] = exp2(scores_[v] * kLog2E);
    return sum_of(sum);
  }

  // Leaves paired weights, and returns their sum. A row that is wholly masked gets none, as in
  // torch.
  QCORE_INLINE float round(float sum, Task& task) const {
    // Most scores are so small that their powers fit a float as they are.
    if (!(sum > kLeastSum && sum < kMostSum)) [[unlikely]] {
      subtract_peak();
      sum = raise();
      task.must_repeat_in_float |= sum != sum;
      sum = sum > kLeastSum ? sum : kInfinity;
    }
    const Floats gain = splat(kWeightSum / sum);
    Ints total{};  // Equal weights all round the same way, so they are added up again.
    weights_[vectors_] = Floats{};
    for (Size v = 0; v < vectors_; v += 2) {
      const Ints pairs = pair(weights_[v], weights_[v + 1], gain);
      weights_[v / 2] = (Floats)pairs;
      total += pairs;
    }
    return max(sum_of(to_floats((total & 0xffff) + (total >> 16))), 1.0f);
  }

 private:
  // Well within the range of `exp2`.
  static constexpr float kLeastSum = 0x1p-60f, kMostSum = 0x1p90f;

  void subtract_peak() const {
    Floats peak = splat(-__FLT_MAX__);
    for (Size v = 0; v < vectors_; ++v) peak = max(peak, scores_[v]);
    peak = splat(max_of(peak));
    for (Size v = 0; v < vectors_; ++v) scores_[v] -= peak;
  }

  Floats *scores_, *weights_;
  Size vectors_;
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
    mask_rows_ = reinterpret_cast<MaskRow*>(results_ + kQueries * value_vectors_);
  }

  void attend(Size sample, Size head, Span rows) {
    const Size keys = scan(sample, head, rows), shared_head = head / step_.heads_per_key;
    const Head query(task_, step_.query, sample, head, step_.queries, step_.width);
    const Head key(task_, step_.key, sample, shared_head, step_.keys, step_.width);
    const Head value(task_, step_.value, sample, shared_head, step_.keys, step_.value_width);
    const float limit = min(__builtin_sqrtf(2e9f / step_.width), kValueLimit);
    const float query_step = query.step_for(limit, task_), key_step = key.step_for(limit, task_);
    const float value_step = value.step_for(kValueLimit, task_);
    pack_keys(key, 1 / key_step, keys, step_.width, keys_, key_vectors_);
    pack_values(value, 1 / value_step, keys, step_.value_width, values_);

    for (Size first = rows.begin; first < rows.end; first += kQueries) {
      const Span tile{first, min(first + kQueries, rows.end)};
      const Size reach = score(query, 1 / query_step, tile, query_step * key_step * step_.scale);
      float sums[kQueries];
      weigh(ceil_div(reach, kLanes), sums);
      PairProduct{{reinterpret_cast<int32_t*>(weights_), key_vectors_ * kLanes, values_,
                   value_vectors_, pairs_in(reach)},
                  value_step,
                  results_,
                  value_vectors_}
          .run(value_vectors_);
      store_results(sample, head, tile, sums);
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
  Size score(const Head query, float factor, Span tile, float gain) {
    Ints* packed = queries_;
    for (Size column = 0, stride = width_pairs_ / kLanes; column < step_.width;
         column += kPairedLanes, ++packed) {
      query.within(tile.begin + kQueries, column + kPairedLanes, [&](auto at) QCORE_LAMBDA {
        QCORE_UNROLL
        for (int q = 0; q < kQueries; ++q)
          packed[q * stride] =
              pair(at(tile.begin + q, column), at(tile.begin + q, column + kLanes), splat(factor));
      });
    }
    Size reach = 1;
    for (Size row = tile.begin; row < tile.end; ++row)
      reach = max<Size>(reach, mask_rows_[row].keys);
    const Size vectors = ceil_div(reach, kLanes);
    PairProduct{{reinterpret_cast<int32_t*>(queries_), width_pairs_, keys_, key_vectors_,
                 pairs_in(step_.width)},
                gain,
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

  [[gnu::noinline]] void weigh(Size vectors, float (&sums)[kQueries]) const {
    const auto softmax = [=, *this](int q) QCORE_LAMBDA {
      return Softmax(scores_ + q * key_vectors_, weights_ + q * key_vectors_, vectors);
    };
    // In two rounds, so that the next row hides the wait for each sum.
    for (int q = 0; q < kQueries; ++q) sums[q] = softmax(q).raise();
    for (int q = 0; q < kQueries; ++q) sums[q] = softmax(q).round(sums[q], task_);
  }

  void store_results(Size sample, Size head, Span tile, const float* sums) const {
    const Heads& output = step_.output;
    uint8_t* const first =
        address(task_, output.data) + sample * output.sample_stride + head * output.head_stride;
    const Floats* result = results_;
    for (Size row = tile.begin, stride = output.row_stride, width = step_.value_width;
         row < tile.end; ++row) {
      const float share = 1 / sums[row - tile.begin];
      for_each_vector(width, [&](Size column, Size count) QCORE_LAMBDA {
        store_floats(first + row * stride + 4 * column, *result++ * share, count);
      });
    }
  }

  const Attention& step_;
  Task& task_;
  const Size key_vectors_;  // Odd, so that rows do not compete for the same cache sets.
  const Size width_pairs_, value_vectors_;
  Ints *keys_, *values_, *queries_;
  Floats *scores_, *weights_, *results_;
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
