// Element-wise steps: add, mul, activations, batch norm, and changes of scale.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

template <int kVectors, bool kBytes>
void map_block(const Map& map, const Epilogue& epilogue, Task& task, Block block,
               Rows<kVectors, kBytes> source) {
  const Size column = block.columns.begin;
  auto affine = Affine<kVectors>::dequantizing(map.input.grid, column)
                    .then(Affine<kVectors>::of(map.scale, map.bias, column));
  const bool is_gate = epilogue.multiplies && !epilogue.operand.stride && !epilogue.operand_last;
  if (!epilogue.only_clamps() || (epilogue.operand.data && !is_gate)) {
    Floats values[kBlockRows * kVectors];
    for (Size row = 0; row < block.rows.size(); ++row) {
      QCORE_UNROLL
      for (int v = 0; v < kVectors; ++v) values[row * kVectors + v] = affine(v, source(row, v));
    }
    return finish<kVectors>(task, epilogue, block, values, !kBytes);
  }
  // What is left is one factor and one shift per column, which takes a single pass.
  if (is_gate) {
    auto gate = Affine<kVectors>::of(nullptr, nullptr, 0);
    combine<kVectors>(task, epilogue, {{0, 1}, block.columns}, gate.factor);
    FiniteCheck check;
    for (const Floats& factor : gate.factor) check.add(factor);
    check.report(task);
    affine = affine.then(gate);
  }
  write_block<kVectors, !kBytes>(task, epilogue.output, block, source, affine, epilogue.alpha,
                                 epilogue.beta);
}

inline void run(const Map& map, Task& task) {
  const Span rows = share(live_rows(map.rows, task), task);
  Epilogue epilogue = map.epilogue;
  for (Span run{rows.begin, rows.end}; run.begin < rows.end; run = {run.end, rows.end}) {
    if (map.sample_rows) {
      const Size sample = run.begin / map.sample_rows;
      const Size shift = map.operand_per_sample ? sample : -sample * map.sample_rows;
      run.end = min(run.end, (sample + 1) * map.sample_rows);
      epilogue.operand.data.offset =
          map.epilogue.operand.data.offset + shift * map.epilogue.operand.stride;
      if (map.operand_per_sample) epilogue.operand.stride = 0;
    }
    for_each_block(run, map.columns, [&](auto vectors, Block block) {
      with_rows<vectors>(task, map.input, block,
                         [&](auto source) { map_block(map, epilogue, task, block, source); });
    });
  }
}

}  // namespace qcore::QCORE_ISA
