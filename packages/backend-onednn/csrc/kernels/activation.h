// Activation functions, within about 1e-4 of their exact values. A NaN stays a NaN.
#pragma once

#include "kernels/common.h"

namespace qcore::QCORE_ISA {

// Coefficients come highest degree first.
template <class... Rest>
QCORE_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats result = splat(first);
  ((result = fma(result, x, splat(rest))), ...);
  return result;
}

// Two to the power of x, with a relative error under 4e-6. Needs |x| <= 126.
QCORE_INLINE Floats exp2_bounded(Floats x) {
  // Adding this leaves the nearest whole number, plus the exponent's bias, in the low bits.
  const Floats rounder = splat(0x1.8p23f + 127), shifted = x + rounder;
  const Floats fraction = x - (shifted - rounder);
  const Floats power = (Floats)((Ints)shifted << 23);
  return power *
         polynomial(fraction, 9.5701e-3f, 5.591786e-2f, 0.24024744f, 0.6931218f, 0.99999926f);
}

constexpr float kLog2E = 1.44269504f;

// numerator / (1 + 2^exponent)
QCORE_INLINE Floats logistic(Floats numerator, Floats exponent) {
  return numerator / (1.0f + exp2_bounded(clamp(exponent, -60, 60)));
}

template <Activation kKind>
QCORE_INLINE Floats activate(Floats x, float alpha, float beta) {
  using enum Activation;
  if constexpr (kKind == clamp) return QCORE_ISA::clamp(x, alpha, beta);
  if constexpr (kKind == leaky_relu) return x < 0.0f ? x * alpha : x;
  if constexpr (kKind == sigmoid) return logistic(splat(1), x * -kLog2E);
  if constexpr (kKind == silu) return logistic(x, x * -kLog2E);
  if constexpr (kKind == hardsigmoid || kKind == hardswish) {
    const Floats gate = QCORE_ISA::clamp(fma(x, splat(1.0f / 6), splat(0.5f)), 0, 1);
    return kKind == hardswish ? x * gate : gate;
  }
  if constexpr (kKind == tanh) {
    // Near zero the subtraction would lose the digits that a small input has.
    const Floats square = x * x, far = logistic(splat(2), x * (-2 * kLog2E)) - 1.0f;
    return square < 0.04f ? x * polynomial(square, 2.0f / 15, -1.0f / 3, 1.0f) : far;
  }
  if constexpr (kKind == gelu) {
    // The logit of the normal distribution, fitted as an odd polynomial.
    const Floats square = min(x * x, splat(36));
    return logistic(x, x * polynomial(square, 1.01426e-3f, -0.106776f, -2.301121f));
  }
  if constexpr (kKind == gelu_tanh)
    return logistic(x, x * polynomial(x * x, -0.10294324f, -2.3022082f));
  return x;
}

}  // namespace qcore::QCORE_ISA
