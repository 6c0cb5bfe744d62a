// All kernels for one instruction set. The build compiles this file once for each.
#include "dispatch.h"
#include "kernels/attention.h"
#include "kernels/conv.h"
#include "kernels/depthwise.h"
#include "kernels/group_norm.h"
#include "kernels/lookup.h"
#include "kernels/map.h"
#include "kernels/move.h"
#include "kernels/norm.h"
#include "kernels/quantize.h"
#include "kernels/reduce.h"
#include "kernels/resample.h"
#include "kernels/tokens.h"
#include "kernels/winograd.h"

#define QCORE_JOIN(a, b) a##b
#define QCORE_TEXT(name) #name
#define QCORE_DEFINE_KERNELS(isa)                                                         \
  extern const Kernels QCORE_JOIN(isa, _kernels) = {QCORE_TEXT(isa),    isa::kLanes,      \
                                                    isa::kPanelVectors, isa::kWordInputs, \
                                                    isa::run_task,      isa::exercise}

namespace qcore {
namespace QCORE_ISA {

void run_task(const Op& op, Task& task) {
  std::visit([&](const auto& step) { run(step, task); }, op);
}

double exercise(Size iterations) {
  volatile int32_t unknown = 1;
  Ints sums[kAccumulators];
  QCORE_UNROLL
  for (Ints& sum : sums) sum = unknown + Ints{};
  const Ints weights = unknown + Ints{};
  for (Size i = 0; i < iterations; ++i) {
    const Ints inputs = unknown + Ints{};
    QCORE_UNROLL
    for (Ints& sum : sums) dot_words(sum, inputs, weights);
  }
  QCORE_UNROLL
  for (const Ints& sum : sums) unknown = sum_of((Floats)sum) > 0;
  return double(iterations) * kAccumulators * kWordWeights;
}

}  // namespace QCORE_ISA

QCORE_DEFINE_KERNELS(QCORE_ISA);

}  // namespace qcore
