#include "pixvox/rays/marching.h"

#include "along.cuh"

namespace pixvox::rays {
namespace {

// With a thread for each ray there are few warps, and small blocks spread them over the card.
constexpr int walkers = 64;

__global__ void __launch_bounds__(walkers) walk_cells(const __grid_constant__ March op) {
  for (int64_t ray = gpu::first_index(); ray < op.n_rays(); ray += gpu::index_stride())
    op.element(ray);
  op.pad(gpu::first_index(), gpu::index_stride());
}

}  // namespace

void run(const March& op, Gpu gpu) {
  if (op.is_for_lanes()) return launch_along(op, gpu);
  gpu::launch_kernel(walk_cells, {blocks_with_padding(op, op.n_rays(), walkers), walkers}, gpu, op);
}

}  // namespace pixvox::rays
