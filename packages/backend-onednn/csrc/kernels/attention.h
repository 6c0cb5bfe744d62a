// Scaled dot-product attention, one head at a time, with the scores of a few queries in the cache.
//
// Both products run on 16-bit integers, twice as fast as floats and far finer than the 8-bit layers
// around them.
#pragma once

#include "kernels/head_mask.h"
#include "kernels/pairs.h"

namespace qcore::QCORE_ISA {

// Calls `use(query, first vector, sums)` for a tile of queries against a few vectors at a time.
template <class Use>
QCORE_INLINE void for_each_product(const PairOperands operands, Span vectors, Use use) {
  constexpr int kMost = 2;  // Which leaves registers for the softmax.
  for (Size first = vectors.begin; first < vectors.end; first += kMost) {
    with_constant<1, kMost>(min<Size>(kMost, vectors.end - first), [&](auto width) QCORE_LAMBDA {
      PairOperands panel = operands;
      panel.right += first;
      Ints sums[kQueries][width];
      panel.multiply(sums, [] {});
      QCORE_UNROLL
      for (int q = 0; q < kQueries; ++q) use(q, first, sums[q]);
    });
  }
}

class Attender {
 public:
  Attender(const Attention& step, Task& task)
      : step_(step),
        task_(task),
        free_(task.scratch),
        key_vectors_(round_up(step.keys, kPairedLanes) / kLanes + 1),
        pair_vectors_(key_vectors_ / 2 | 1),
        width_vectors_(ceil_div(step.width, kPairedLanes)),
        value_vectors_(ceil_div(step.value_width, kLanes)),
        queries_(take<Ints>(round_up(step.queries, kLanes) * width_vectors_)),
        keys_(take<Ints>(width_vectors_ * kLanes * key_vectors_)),
        first_key_(take<Ints>(width_vectors_)),
        values_(take<Ints>(key_vectors_ / 2 * kLanes * value_vectors_)),
        pairs_(take<Ints>(kQueries * pair_vectors_)),
        query_steps_(take<Floats>(ceil_div(step.queries, kLanes))),
        key_steps_(take<Floats>(key_vectors_)),
        value_steps_(take<Floats>(key_vectors_)),
        shifts_(take<Floats>(1)),
        biases_(take<Floats>(kQueries * key_vectors_)),
        softmax_(value_steps_, take<Floats>(kQueries * (key_vectors_ + 3))),
        mask_(step, task, take<MaskRow>(step.queries)) {}

  void attend(Size sample, Size head, Span rows) {
    mask_.select(sample, head, rows);
    const float largest = pack(sample, head, rows);
    const Heads& output = step_.output;
    uint8_t* const results = head_of(task_, output, sample, head);
    // A tile's second product is put off, to fill the wait for the next tile's sums.
    Weighted earlier{};
    for (Size first = rows.begin; first < rows.end; first += kQueries) {
      const Tile tile{{first, min(first + kQueries, rows.end)}, first - rows.begin};
      claim(results + first * output.row_stride, tile.rows.size(), output.row_stride,
            4 * step_.value_width);
      const Reach reach = mask_.reach(tile.rows);
      const Size vectors = ceil_div(reach.any, kLanes);
      raise(tile, reach.plain / kLanes, vectors);
      Softmax::Sums sums = softmax_.sums();
      if (earlier.keys) mix(earlier, results);
      if (any_of(~Softmax::are_sound(sums))) [[unlikely]]
        sums = repeat(tile, vectors, Softmax::are_sound(sums));
      earlier = {softmax_.round(sums, vectors, pairs_, pair_vectors_) * largest, tile.rows,
                 reach.any};
    }
    mix(earlier, results);
  }

 private:
  struct Tile {
    Span rows;
    Size packed_row;
  };

  // A tile whose weights are in `pairs_`.
  struct Weighted {
    Floats factors;
    Span rows;
    Size keys;
  };

  template <class T>
  T* take(Size count) {
    return reinterpret_cast<T*>(std::exchange(free_, free_ + count * sizeof(T)));
  }

  // Returns the largest step of the values, to which the others are then relative.
  float pack(Size sample, Size head, Span rows) {
    const Size shared = head / step_.heads_per_key;
    const Span keys{0, step_.keys};
    const float limit = min(__builtin_sqrtf(2e9f / step_.width), kValueLimit);
    Head(task_, step_.value, sample, shared, keys, step_.value_width, kValueLimit)
        .pack_values(values_, value_steps_);
    Head(task_, step_.key, sample, shared, keys, step_.width, limit)
        .pack_keys(keys_, key_vectors_, key_steps_);
    Head(task_, step_.query, sample, head, rows, step_.width, limit)
        .pack_queries(queries_, query_steps_);
    for (Size i = 0; i < width_vectors_ * kLanes; ++i)
      first_key_[i / kLanes][i % kLanes] = keys_[i * key_vectors_][0];
    const Size vectors = ceil_div(step_.keys, kLanes);
    Floats peak{};
    for (Size v = 0; v < vectors; ++v) peak = max(peak, value_steps_[v]);
    const float largest = max_of(peak);
    for (Size v = 0; v < vectors; ++v) {
      key_steps_[v] *= step_.scale * kLog2E;
      const Floats any_step = value_steps_[v] <= kLeastStep ? splat(0x1p-20f) : Floats{};
      value_steps_[v] = max(value_steps_[v] / largest, any_step);  // For a row of zeros.
    }
    return largest;
  }

  // Some models add a large constant to all of a query's scores. Less the first, they are small.
  QCORE_INLINE void find_shifts(Tile tile) const {
    const auto product = [&](int q) QCORE_LAMBDA {
      Ints sums{};
      for (Size v = 0; v < width_vectors_; ++v)
        dot_pairs(sums, queries_[(tile.packed_row + q) * width_vectors_ + v], first_key_[v]);
      return to_floats(sums) * reinterpret_cast<float*>(query_steps_)[tile.packed_row + q];
    };
    *shifts_ = reduce_rows<kQueries>(product, std::plus()) * -key_steps_[0][0];
  }

  // Calls `use(query, first vector, scores)`, with the shifted scores as exponents of 2.
  template <class Use>
  QCORE_INLINE void for_each_score(Tile tile, Span vectors, Use use) const {
    const PairOperands operands{
        reinterpret_cast<int32_t*>(queries_ + tile.packed_row * width_vectors_),
        width_vectors_ * kLanes, keys_, key_vectors_, pairs_in(step_.width)};
    const float* const query_steps = reinterpret_cast<float*>(query_steps_) + tile.packed_row;
    const float* const shifts = reinterpret_cast<float*>(shifts_);
    for_each_product(operands, vectors,
                     [&, key_steps = key_steps_]<int kVectors>(
                         int q, Size first, const Ints(&sums)[kVectors]) QCORE_LAMBDA {
                       Floats scores[kVectors];
                       QCORE_UNROLL
                       for (int v = 0; v < kVectors; ++v)
                         scores[v] = fma(to_floats(sums[v]) * key_steps[first + v],
                                         splat(query_steps[q]), splat(shifts[q]));
                       use(q, first, scores);
                     });
  }

  // The first `plain` vectors of keys need no biases.
  [[gnu::noinline]] void raise(const Tile& tile, Size plain, Size vectors) const {
    const Softmax softmax = softmax_;
    find_shifts(tile);
    QCORE_UNROLL
    for (int q = 0; q < kQueries; ++q) softmax.clear(q);
    for_each_score(tile, {0, plain}, [&](int q, Size first, auto& scores) QCORE_LAMBDA {
      softmax.add(q, first, scores);
    });
    if (plain == vectors) return;
    mask_.write_biases(tile.rows, {plain, vectors}, biases_);
    for_each_score(tile, {plain, vectors},
                   [&, biases = biases_](int q, Size first, auto& scores) QCORE_LAMBDA {
                     const Floats* bias = biases + first * kQueries + q;
                     QCORE_UNROLL
                     for (Floats& score : scores)
                       score = fma(*std::exchange(bias, bias + kQueries), splat(kLog2E), score);
                     softmax.add(q, first, scores);
                   });
  }

  [[gnu::noinline]] Softmax::Sums repeat(const Tile& tile, Size vectors, Ints are_sound) const {
    *shifts_ = Floats{};
    mask_.write_biases(tile.rows, {0, vectors}, biases_);
    for_each_score(tile, {0, vectors}, [&](int q, Size v, auto& scores) QCORE_LAMBDA {
      for (const Floats& score : scores) biases_[v++ * kQueries + q] += score * (1 / kLog2E);
    });
    for (int q = 0; q < tile.rows.size(); ++q) {
      if (!are_sound[q]) softmax_.repeat(q, biases_ + q, vectors, task_);
    }
    return softmax_.sums();
  }

  // The product of the weights and the values.
  [[gnu::noinline]] void mix(const Weighted& tile, uint8_t* results) const {
    const Size stride = step_.output.row_stride, width = step_.value_width, rows = tile.rows.size();
    results += tile.rows.begin * stride;
    const PairOperands operands{reinterpret_cast<int32_t*>(pairs_), pair_vectors_ * kLanes, values_,
                                value_vectors_, pairs_in(tile.keys)};
    for_each_product(operands, {0, value_vectors_}, [&](int q, Size v, auto& sums) QCORE_LAMBDA {
      if (q >= rows) return;
      QCORE_UNROLL
      for (const Ints& sum : sums) {
        store_floats(results + q * stride + v * kVectorBytes, to_floats(sum) * tile.factors[q],
                     min<Size>(kLanes, width - v * kLanes));
        ++v;
      }
    });
  }

  const Attention& step_;
  Task& task_;
  uint8_t* free_;
  const Size key_vectors_, pair_vectors_;  // Odd, so that rows do not compete for cache sets.
  const Size width_vectors_, value_vectors_;
  Ints *const queries_, *const keys_, *const first_key_, *const values_, *const pairs_;
  Floats *const query_steps_, *const key_steps_, *const value_steps_;
  Floats *const shifts_, *const biases_;
  const Softmax softmax_;
  HeadMask mask_;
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
