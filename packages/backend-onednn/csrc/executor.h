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
  bool is_chained;     // Each task does this step right after the one before, ahead of later tasks.
  Size next_conv = 0;  // The index of the next Conv step, if there is one.
};

// A tensor of which each task needs only its own part, which lies in the thread's scratch memory.
// Its base, one of the last, moves from task to task so that the kernels need not know.
struct Window {
  Size start, bytes;
};

struct Program {
  const Kernels* kernels;
  std::vector<Step> steps;
  Size arena_bytes, scratch_bytes;
  std::vector<Window> windows;

  void add(const Step& step);

  // Returns false if the call must be repeated in float. `seconds`, if given, gets each step's
  // time.
  bool run(std::span<uint8_t*> bases, int threads, double* seconds) const;
};

}  // namespace qcore
