// From one query's scores to int16 weights for the rounded values.
#pragma once

#include <functional>

#include "kernels/activation.h"
#include "kernels/heads.h"

namespace qcore::QCORE_ISA {

// The products of a row of weights and any values stay within 32 bits.
constexpr float kValueLimit = 32000, kWeightSum = 32000;

class Softmax {
 public:
  struct Sums {
    float powers, weights;
  };

  // A key's weight is the power of its score, times the step of its value. No step exceeds 1.
  Softmax(Floats* scores, const float* value_steps, Floats* weights, Size vectors)
      : scores_(scores), value_steps_(value_steps), weights_(weights), vectors_(vectors) {}

  QCORE_INLINE Sums raise() const {
    Floats powers{}, weights{};
    for (Size v = 0; v < vectors_; ++v) {
      const Floats power = exp2(scores_[v] * kLog2E);
      powers += power;
      weights += weights_[v] = power * load<Floats>(value_steps_ + v * kLanes);
    }
    const Floats both =
        reduce_lanes<2>(zip<0>(powers, weights) + zip<kLanes / 2>(powers, weights), std::plus());
    return {both[0], both[1]};
  }

  // Leaves paired weights, and returns what normalizes their products with the values.
  QCORE_INLINE float round(Sums sums, Task& task) const {
    // Most scores are so small that their powers fit a float as they are.
    if (!(sums.weights > kLeastSum && sums.powers < kMostSum)) [[unlikely]] {
      subtract_peak();
      sums = raise();
      if (sums.powers < kLeastSum)
        return 0;  // A row that is wholly masked gives zeros, as in torch.
      // Either a NaN, or values that are tiny beside others which got no weight.
      task.must_repeat_in_float |= !(sums.weights > kLeastSum);
    }
    const Floats gain = splat(kWeightSum / sums.weights);
    Ints total{};  // Equal weights all round the same way, so they are added up again.
    weights_[vectors_] = Floats{};
    for (Size v = 0; v < vectors_; v += 2) {
      const Ints pairs = pair(weights_[v], weights_[v + 1], gain);
      weights_[v / 2] = (Floats)pairs;
      total += pairs;
    }
    return sums.weights / (sums.powers * sum_of(to_floats((total & 0xffff) + (total >> 16))));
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

  Floats* scores_;
  const float* value_steps_;
  Floats* weights_;
  Size vectors_;
};

}  // namespace qcore::QCORE_ISA
