// A producer-consumer pipeline that gathers rows into shared memory, for sm_90a.
//
// A panel is a wgmma operand in shared memory, with rows of 128 bytes in the 128-byte swizzle: the
// 16-byte piece p of row r is stored at piece p ^ (r % 8).
#pragma once

#include "../core/barrier.cuh"
#include "convolution.cuh"
#include "hopper_products.cuh"

namespace pixvox::gpu::hopper {

inline constexpr int panel_row_bytes = 128, panel_channels = 64, group_rows = 64,
                     group_threads = 128;

__host__ __device__ inline int panel_offset(int row, int piece) {
  return row * panel_row_bytes + (piece ^ row % 8) * 16;
}

// A panel's wgmma descriptor. `next_panel` is the distance to the next 64 channels, for a product
// whose inner dimension is the rows.
__device__ inline uint64_t describe_panel(uint32_t address, uint32_t next_panel = 16) {
  constexpr uint64_t swizzled = uint64_t{1} << 62,
                     next_8_rows = uint64_t{8 * panel_row_bytes / 16} << 32;
  return (address % (1 << 18) / 16 | next_panel / 16 << 16) | next_8_rows | swizzled;
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A circular buffer of stages, each with a "full" and an "empty" mbarrier. `Producers` warps take
// turns to fill a stage, and each of `Groups` consumer warpgroups reads every stage. If threads
// read the stages, and not only the tensor cores, then every thread arrives for itself, and only
// once its own accesses have ended: that is the order that compute-sanitizer can verify.
// These were no faster on an H200: consumers that take turns (ping-pong), rows or weights
// prefetched to L2, and weights multicast to a cluster of two blocks.
template <int Groups, int Producers, int Stages, int StageBytes, bool IsReadByThreads = false>
struct Pipeline {
  static constexpr int producers = Producers,
                       threads = Groups * group_threads + Producers * warp_size;
  static constexpr int bytes = Stages * (StageBytes + 16);

  uint32_t base;

  __device__ uint32_t stage(int slot) const { return base + slot * StageBytes; }
  __device__ Barrier full(int slot) const { return {stage(Stages) + 16 * slot}; }
  __device__ Barrier empty(int slot) const { return {stage(Stages) + 16 * slot + 8}; }

  __device__ static Pipeline set_up(int bulk_copies) {
    extern __shared__ __align__(1024) char memory[];
    const Pipeline pipeline{static_cast<uint32_t>(__cvta_generic_to_shared(memory))};
    if (threadIdx.x < Stages) {
      pipeline.full(threadIdx.x).set_up(warp_size + bulk_copies);
      pipeline.empty(threadIdx.x)
          .set_up(Groups * group_threads / (IsReadByThreads ? 1 : warp_size));
      warpgroup::publish_stores();
    }
    __syncthreads();
    return pipeline;
  }

  // This warp's current stage, and the phase of its barriers.
  int slot = 0, parity = 0;

  __device__ void advance(int steps) {
    slot += steps;
    if (slot >= Stages) slot -= Stages, parity ^= 1;
  }

  // Waits for this producer's next stage to be empty, and calls copy(its address, its full
  // barrier).
  template <class Copy>
  __device__ void produce(Copy copy) {
    empty(slot).wait(parity ^ 1);
    copy(stage(slot), full(slot));
    if constexpr (IsReadByThreads) {
      wait_for_copies();
      full(slot).arrive();
    } else {
      full(slot).arrive_after_copies();
    }
    advance(Producers);
  }

  // Waits for the next stage to be full, calls multiply(its address) to start products into `sums`,
  // and marks it empty once they have ended. A producer publishes its own ordinary stores.
  template <int Count, class Multiply>
  __device__ void consume(FloatTile (&sums)[Count], bool is_needed, Multiply multiply) {
    full(slot).wait(parity);
    if (is_needed) {
      if (!IsReadByThreads) warpgroup::publish_stores();
      multiply(stage(slot));
      warpgroup::wait();
#pragma unroll
      for (FloatTile& tile : sums) warpgroup::collect(tile);
    }
    __syncwarp();
    if (IsReadByThreads || lane() == 0) empty(slot).arrive();
    advance(1);
  }
};

// A warp copies 32 rows into a panel. Each lane names one row, or -1 for zeros.
template <class T>
__device__ void gather_panel(uint32_t panel, const sparse::FeatureRows& from, int32_t own_row,
                             int first_channel) {
  const int piece = lane() % 8, channel = first_channel + piece * (16 / sizeof(T));
  const bool is_inside = channel < from.pitch;
  const char* column = static_cast<const char*>(from.data) + (is_inside ? channel * sizeof(T) : 0);
  const uint32_t pitch = from.pitch * sizeof(T);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int position = 4 * i + lane() / 8;
    const int32_t row = __shfl_sync(whole_warp, own_row, position);
    sparse::copy_async(panel + panel_offset(position, piece),
                       column + uint64_t{pitch} * static_cast<uint32_t>(max(row, 0)),
                       is_inside && row >= 0);
  }
}

}  // namespace pixvox::gpu::hopper
