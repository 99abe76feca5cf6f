#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % warp_size; }

// The shuffle tells the compiler that all lanes agree, so addresses go in uniform registers.
__device__ inline int warp_in_block() {
  return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0);
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace pixvox::gpu
