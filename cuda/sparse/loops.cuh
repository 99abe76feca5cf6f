#pragma once

#include "../core/launch.cuh"
#include "pixvox/sparse/loops.h"

namespace pixvox::sparse {

// A block takes whole rows, so that no thread has to divide an index. Bodies are read where they
// lie: a copy of one that is indexed by column would go to local memory.
template <class Body>
__global__ void rows_kernel(int64_t rows, int64_t columns, const __grid_constant__ Body body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += step) {
    for (int64_t column = threadIdx.x; column < columns; column += blockDim.x) body(row, column);
  }
}

struct GpuLoops {
  Gpu gpu;

  template <class Operation, class... Types>
  void linear(int64_t count, const Operation& op, Types...) const {
    gpu::launch_linear(count, gpu, Element<Operation, Types...>{op});
  }
  template <class Operation, class... Types>
  void aos(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    if (columns == 0) return;
    const int across = lesser<int64_t>(columns, gpu::default_block_size);
    const int down = gpu::default_block_size / across;
    using Body = Element<Operation, Types...>;
    gpu::launch_kernel(rows_kernel<Body>, {gpu::blocks_for(rows, down), across, 0, down}, gpu, rows,
                       columns, Body{op});
  }
  template <class Operation, class... Types>
  void soa(int64_t rows, int64_t columns, const Operation& op, Types...) const {
    gpu::launch_soa(rows, columns, gpu, Element<Operation, Types...>{op});
  }
};

#define PIXVOX_RUN(Operation) \
  void run(const Operation& op, Gpu gpu) { loop(op, GpuLoops{gpu}); }

}  // namespace pixvox::sparse
