// Vector types of QCORE_LANES 32-bit lanes. Arithmetic on them is the compiler's own.
#pragma once

#include <cstdint>
#include <cstring>

#include "steps.h"

#define QCORE_INLINE [[gnu::always_inline]] inline
#define QCORE_UNROLL _Pragma("GCC unroll 64")

namespace qcore::QCORE_ISA {

constexpr int kLanes = QCORE_LANES;
constexpr int kVectorBytes = 4 * kLanes;

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef int32_t Ints __attribute__((vector_size(kVectorBytes)));
typedef uint32_t Words __attribute__((vector_size(kVectorBytes)));  // These wrap around.
typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
typedef uint8_t Bytes __attribute__((vector_size(kVectorBytes)));

struct Exponent {
  Floats whole, fraction;
};

// If `a` is NaN, so is the result. For floats, gcc 12 needs to be told of the instruction.
template <class T>
QCORE_INLINE T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
QCORE_INLINE T max(T a, T b) {
  return b > a ? b : a;
}

template <class T>
QCORE_INLINE T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
QCORE_INLINE void store(void* target, T value) {
  std::memcpy(target, &value, sizeof value);
}

}  // namespace qcore::QCORE_ISA
