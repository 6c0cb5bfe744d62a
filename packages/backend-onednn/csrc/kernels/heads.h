// Rounds a head's queries, keys and values to int16, each row on a scale of its own.
//
// A 32-bit lane pairs element i of a row with element i + kLanes.
#pragma once

#include "kernels/lanes.h"

namespace qcore::QCORE_ISA {

constexpr int kPairedLanes = 2 * kLanes;

// Rounds each, times its factor, to int16.
QCORE_INLINE Ints pair(Floats low, Floats low_factor, Floats high, Floats high_factor) {
  return join_low_halves(round_in_low_bits(low, low_factor), round_in_low_bits(high, high_factor));
}

// The lanes that `count` paired elements occupy.
inline Size pairs_in(Size count) {
  return count / kPairedLanes * kLanes + min<Size>(count % kPairedLanes, kLanes);
}

QCORE_INLINE uint8_t* head_of(const Task& task, const Heads& heads, Size sample, Size head) {
  return address(task, heads.data) + sample * heads.sample_stride + head * heads.head_stride;
}

constexpr float kLeastStep = 1e-37f;

// The rows of one head of the queries, the keys or the values. Past its edges, it is zero.
//
// Each way of packing makes a row's largest magnitude `limit`, and leaves what one unit of the row
// stands for in `steps`. They take whole vectors of rows.
class Head {
 public:
  Head(Task& task, const Heads& heads, Size sample, Size head, Span rows, Size columns, float limit)
      : task_(task),
        first_(head_of(task, heads, sample, head) + rows.begin * heads.row_stride),
        stride_(heads.row_stride),
        rows_(rows.size()),
        columns_(columns),
        limit_(limit) {}

  // [query][pair of features]
  [[gnu::noinline]] void pack_queries(Ints* packed, Floats* steps) const {
    const Size stride = ceil_div(columns_, kPairedLanes);
    for_each_block<1>(steps, [&](Size first, auto at, const float* factors) QCORE_LAMBDA {
      for (Size part = 0; part < stride; ++part) {
        QCORE_UNROLL
        for (int i = 0; i < kLanes; ++i)
          packed[(first + i) * stride + part] = pair_features(at, i, part, factors);
      }
    });
  }

  // [pair of features][vector of keys]
  [[gnu::noinline]] void pack_keys(Ints* packed, Size stride, Floats* steps) const {
    const Size parts = ceil_div(columns_, kPairedLanes);
    for_each_block<1>(steps, [&](Size first, auto at, const float* factors) QCORE_LAMBDA {
      for (Size part = 0; part < parts; ++part) {
        Floats square[kLanes];
        QCORE_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = (Floats)pair_features(at, i, part, factors);
        transpose(square);
        QCORE_UNROLL
        for (int i = 0; i < kLanes; ++i)
          packed[(part * kLanes + i) * stride + first / kLanes] = (Ints)square[i];
      }
    });
  }

  // [pair of keys][vector of features]
  [[gnu::noinline]] void pack_values(Ints* packed, Floats* steps) const {
    const Size columns = columns_;
    for_each_block<2>(steps, [&](Size, auto at, const float* factors) QCORE_LAMBDA {
      for (int low = 0, high = kLanes; low < kLanes; ++low, ++high) {
        const Floats low_factor = splat(factors[low]), high_factor = splat(factors[high]);
        for (Size column = 0; column < columns; column += kLanes)
          *packed++ = pair(at(low, column), low_factor, at(high, column), high_factor);
      }
    });
  }

 private:
  QCORE_INLINE static Ints pair_features(auto at, int row, Size part, const float* factors) {
    const Floats factor = splat(factors[row]);
    return pair(at(row, part * kPairedLanes), factor, at(row, part * kPairedLanes + kLanes),
                factor);
  }

  // Calls `body(first row, at, factors)` for each `kVectors` vectors of rows. `at(row, column)`
  // reads the block, and `factors` scale its rows.
  template <int kVectors, class Body>
  QCORE_INLINE void for_each_block(Floats* steps, Body body) const {
    const Head head = *this;  // A copy, which no store can be taken to change.
    FiniteCheck check;
    for (Size first = 0; first < head.rows_; first += kVectors * kLanes) {
      head.with_reader(first, kVectors * kLanes, [&](auto at) QCORE_LAMBDA {
        alignas(Floats) float factors[kVectors * kLanes];
        for (int v = 0; v < kVectors; ++v) {
          const Floats peaks = head.peaks(at, v * kLanes);
          check.add(peaks);
          *steps = max(peaks * (1 / head.limit_), splat(kLeastStep));
          store(factors + v * kLanes, 1.0f / *steps++);
        }
        asm("" : "+m"(factors));  // A load spreads a number over a vector for free.
        body(first, at, factors);
      });
    }
    check.report(task_);
  }

  template <class Body>
  QCORE_INLINE void with_reader(Size first, Size rows, Body body) const {
    const uint8_t* const source = first_ + first * stride_;
    if (first + rows <= rows_ && columns_ % kPairedLanes == 0) {
      return body([&](Size row, Size column)
                      QCORE_LAMBDA { return load<Floats>(source + row * stride_ + 4 * column); });
    }
    body([&](Size row, Size column) QCORE_LAMBDA {
      if (first + row >= rows_ || column >= columns_) return Floats{};
      return load_floats(source + row * stride_ + 4 * column, min<Size>(kLanes, columns_ - column));
    });
  }

  // The largest magnitude in each of a vector of rows.
  QCORE_INLINE Floats peaks(auto at, int first) const {
    // As integers, magnitudes keep their order, and infinity and NaN come last.
    const auto larger = [](Floats a, Floats b)
                            QCORE_LAMBDA { return (Floats)max((Ints)a, (Ints)b); };
    Floats peaks{};
    for (Size column = 0; column < columns_; column += kPairedLanes) {
      const auto row = [&](int i) QCORE_LAMBDA {
        return larger(magnitude(at(first + i, column)), magnitude(at(first + i, column + kLanes)));
      };
      peaks = larger(peaks, reduce_rows<kLanes>(row, larger));
    }
    return peaks;
  }

  Task& task_;
  const uint8_t* first_;
  Size stride_, rows_, columns_;
  float limit_;
};

}  // namespace qcore::QCORE_ISA
