// Rounds a head's queries, keys and values to int16, each row on a scale of its own.
//
// A 32-bit lane pairs element i of a row with element i + kLanes.
#pragma once

#include "kernels/move.h"
#include "kernels/quantize.h"

namespace qcore::QCORE_ISA {

constexpr int kPairedLanes = 2 * kLanes;

// Rounds each, times its factor, to int16.
QCORE_INLINE Ints pair(Floats low, Floats low_factor, Floats high, Floats high_factor) {
  return (round_in_low_bits(low, low_factor) & 0xffff) |
         (round_in_low_bits(high, high_factor) << 16);
}

QCORE_INLINE Ints pair(Floats low, Floats high, Floats factor) {
  return pair(low, factor, high, factor);
}

// The lanes that `count` paired elements occupy.
inline Size pairs_in(Size count) {
  return count / kPairedLanes * kLanes + min<Size>(count % kPairedLanes, kLanes);
}

constexpr float kLeastStep = 1e-37f;

// For each row, what one unit stands for, and its inverse. Both have room for whole vectors.
struct Steps {
  float *sizes, *inverses;
};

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

  // Makes each row's largest magnitude `limit`. Returns the largest step.
  float find_steps(Span rows, float limit, Steps steps, Task& task) const {
    FiniteCheck check;
    Floats largest{};
    for (Size first = rows.begin; first < rows.end; first += kLanes) {
      // As integers, magnitudes keep their order, and infinity and NaN come last.
      Ints peaks[kLanes]{};
      for (Size column = 0; column < columns_; column += kLanes) {
        within(first + kLanes, column + kLanes, [&](auto at) QCORE_LAMBDA {
          QCORE_UNROLL
          for (int i = 0; i < kLanes; ++i)
            peaks[i] = max(peaks[i], (Ints)at(first + i, column) & 0x7fffffff);
        });
      }
      const Floats peak = (Floats)row_maxima(peaks), size = max(peak / limit, splat(kLeastStep));
      check.add(peak);
      store(steps.sizes + first, size), store(steps.inverses + first, 1.0f / size);
      largest = max(largest, size);
    }
    check.report(task);
    return max_of(largest);
  }

 private:
  // Lane i gets the largest lane of vector i.
  QCORE_INLINE static Ints row_maxima(Ints (&rows)[kLanes]) {
    QCORE_UNROLL
    for (int count = kLanes / 2; count; count /= 2) {
      QCORE_UNROLL
      for (int i = 0; i < count; ++i) {
        const Floats a = (Floats)rows[i], b = (Floats)rows[i + count];
        rows[i] = max((Ints)zip<0>(a, b), (Ints)zip<kLanes / 2>(a, b));
      }
    }
    return rows[0];
  }

  const uint8_t* first_;
  Size stride_, rows_, columns_;
};

// [query][pair of features]
template <int kQueries>
QCORE_INLINE void pack_queries(const Head head, const float* factors, Size first, Size width,
                               Ints* packed) {
  const Size stride = ceil_div(width, kPairedLanes);
  for (Size column = 0; column < width; column += kPairedLanes, ++packed) {
    head.within(first + kQueries, column + kPairedLanes, [&](auto at) QCORE_LAMBDA {
      QCORE_UNROLL
      for (int q = 0; q < kQueries; ++q)
        packed[q * stride] =
            pair(at(first + q, column), at(first + q, column + kLanes), splat(factors[first + q]));
    });
  }
}

// [pair of features][vector of keys]
inline void pack_keys(const Head head, const float* factors, Size keys, Size width, Ints* packed,
                      Size stride) {
  for (Size key = 0; key < keys; key += kLanes) {
    for (Size column = 0; column < width; column += kPairedLanes) {
      Floats square[kLanes];
      head.within(key + kLanes, column + kPairedLanes, [&](auto at) QCORE_LAMBDA {
        QCORE_UNROLL
        for (int i = 0; i < kLanes; ++i)
          square[i] = (Floats)pair(at(key + i, column), at(key + i, column + kLanes),
                                   splat(factors[key + i]));
      });
      transpose(square);
      QCORE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        packed[(column / 2 + i) * stride + key / kLanes] = (Ints)square[i];
    }
  }
}

// [pair of keys][vector of features]
inline void pack_values(const Head head, const float* factors, Size keys, Size width,
                        Ints* packed) {
  for (Size first = 0; first < keys; first += kPairedLanes) {
    head.within(first + kPairedLanes, round_up(width, kLanes), [&](auto at) QCORE_LAMBDA {
      for (Size key = first; key < min(first + kLanes, keys); ++key) {
        for (Size column = 0; column < width; column += kLanes)
          *packed++ = pair(at(key, column), splat(factors[key]), at(key + kLanes, column),
                           splat(factors[key + kLanes]));
      }
    });
  }
}

}  // namespace qcore::QCORE_ISA
