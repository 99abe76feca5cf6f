#pragma once

#include "../core/launch.cuh"
#include "pixvox/rays/layout.h"

namespace pixvox::rays {

// A block holds its place until its longest ray ends, so blocks are small.
inline constexpr int block_size = 128;

template <class Operation>
concept Padded = requires(const Operation& op) { op.pad(0, 1); };

// A warp takes a ray, and each lane every 32nd sample, so loads and stores coalesce.
template <class Operation>
__global__ void __launch_bounds__(block_size) along_rays(const __grid_constant__ Operation op) {
  const int64_t n_warps = gpu::index_stride() / gpu::warp_size;
  for (int64_t ray = gpu::first_index() / gpu::warp_size; ray < op.n_rays(); ray += n_warps)
    op.along(ray);
  if constexpr (Padded<Operation>) op.pad(gpu::first_index(), gpu::index_stride());
}

// Few rays may come with much padding, which then gets a thread for every 16 slots.
template <class Operation>
unsigned blocks_with_padding(const Operation& op, int64_t threads, int per_block) {
  if constexpr (Padded<Operation>) threads = greater(threads, op.n_slots() / 16 + 1);
  return gpu::blocks_for(threads, per_block);
}

template <class Operation>
void launch_along(const Operation& op, Gpu gpu) {
  const unsigned blocks = blocks_with_padding(op, op.n_rays() * gpu::warp_size, block_size);
  gpu::launch_kernel(along_rays<Operation>, {blocks, block_size}, gpu, op);
}

}  // namespace pixvox::rays
