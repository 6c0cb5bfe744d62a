// The kernels of each instruction set, and which of them this CPU can run.
#pragma once

#include <vector>

#include "steps.h"

namespace qcore {

struct Kernels {
  const char* name;
  Size lanes;          // 32-bit lanes of a vector.
  Size panel_vectors;  // The width of the widest matrix tile.
  Size word_inputs;    // How many inputs a matrix tile multiplies in each lane.
  void (*run)(const Op&, Task&);
  // Issues independent dot products in a loop, and returns how many multiply-adds they hold.
  double (*exercise)(Size iterations);
};

// From the slowest to the fastest.
std::vector<const Kernels*> supported_kernels();

}  // namespace qcore
