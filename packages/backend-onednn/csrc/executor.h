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

// The samples of one call of a program for tokens. See `Tokens`.
struct Batch {
  Size length;
  std::vector<Strides> strides;
  std::vector<Size> starts;
  std::vector<Size> groups;  // The first sample of each, and then the number of samples.
  bool is_split;             // Each thread runs whole groups alone, in an arena of its own.
};

struct Program {
  const Kernels* kernels;
  std::vector<Step> steps;
  Size arena_bytes, scratch_bytes;
  std::vector<Window> windows;

  void add(const Step& step);

  // Returns false if the call must be repeated in float. `batch` is for a program for tokens.
  // `seconds`, if given, gets each step's time.
  bool run(std::span<uint8_t* const> tensors, int threads, const Batch* batch,
           double* seconds) const;
};

}  // namespace qcore
