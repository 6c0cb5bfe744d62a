// Element-wise steps: add, mul, activations, batch norm, and changes of scale.
#pragma once

#include "kernels/epilogue.h"

namespace qcore::QCORE_ISA {

inline void run(const Map& map, Task& task) {
  const Span rows = share(map.rows, task);
  // The epilogue walks down columns, so a block must fit the first-level cache.
  const Size block_rows = max<Size>(8, 2048 / map.columns);
  Epilogue epilogue = map.epilogue;
  for (Size row = rows.begin; row < rows.end;) {
    Block block{{row, min(row + block_rows, rows.end)}, {0, map.columns}};
    if (map.rows_per_operand) {
      const Size shared = row / map.rows_per_operand;
      block.rows.end = min(block.rows.end, (shared + 1) * map.rows_per_operand);
      epilogue.operand.data.offset =
          map.epilogue.operand.data.offset + shared * map.epilogue.operand.stride;
      epilogue.operand.stride = 0;
    }
    with_constant<0, 1>(map.input.is_bytes(), [&](auto is_bytes) {
      write_block(task, epilogue, block,
                  MatrixSource<is_bytes>{task, map.input, map.scale, map.bias});
    });
    row = block.rows.end;
  }
}

}  // namespace qcore::QCORE_ISA
