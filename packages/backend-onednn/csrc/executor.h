// Runs a list of steps in one parallel region.
#pragma once

#include <span>
#include <vector>

#include "dispatch.h"

namespace qcore {

struct Step {
  Op op;
  Size tasks;          // Task i runs on thread i modulo the number of threads.
  bool waits;          // For all threads to finish the steps before it.
  Size next_conv = 0;  // The index of the next Conv step, if there is one.
};

struct Program {
  const Kernels* kernels;
  std::vector<Step> steps;
  Size arena_bytes, scratch_bytes;

  void add(const Step& step);

  // Returns false if the call must be repeated in float. `seconds`, if given, gets each step's
  // time.
  bool run(std::span<uint8_t*> bases, int threads, double* seconds) const;
};

}  // namespace qcore
