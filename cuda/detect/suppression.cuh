// Greedy suppression among the candidates of a block, one for each thread, best first.
#pragma once

#include "../core/warp.cuh"

namespace pixvox::detect {

// In shared memory.
template <int Threads>
struct Survivors {
  static constexpr int words = Threads / gpu::warp_size;
  uint32_t bits[words];

  // `rivals` has a bit for each earlier candidate that would suppress this one. A candidate stays
  // if none of them does; repeating that rule from any start settles on the greedy result, in as
  // many rounds as the longest chain of suppressions.
  __device__ bool settle(bool is_alive, const uint32_t (&rivals)[words]) {
    for (bool stays = is_alive;;) {
      const uint32_t votes = __ballot_sync(gpu::whole_warp, stays);
      if (gpu::lane() == 0) bits[threadIdx.x / gpu::warp_size] = votes;
      __syncthreads();
      uint32_t hits = 0;
#pragma unroll
      for (int word = 0; word < words; ++word) hits |= rivals[word] & bits[word];
      const bool stayed = stays;
      stays = is_alive && !hits;
      if (!__syncthreads_or(stays != stayed)) return stays;
    }
  }

  __device__ int count_before(int thread) const {
    int count = 0;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const int earlier = greater(thread - word * gpu::warp_size, 0);
      count += __popc(bits[word] & __funnelshift_lc(~0u, 0, earlier));
    }
    return count;
  }
};

}  // namespace pixvox::detect
