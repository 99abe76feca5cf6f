// A pipeline that gathers rows into panels in shared memory, for sm_90a.
//
// A panel has rows of 128 bytes. Within every 8 rows, the 16-byte piece p of row r lies at p ^ r.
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

// `next_panel` is the distance to the next 64 channels, for a product that runs down the rows.
__device__ inline uint64_t describe_panel(uint32_t address, uint32_t next_panel = 16) {
  constexpr uint64_t swizzled = uint64_t{1} << 62,
                     next_8_rows = uint64_t{8 * panel_row_bytes / 16} << 32;
  return (address % (1 << 18) / 16 | next_panel / 16 << 16) | next_8_rows | swizzled;
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A ring of stages. `Fillers` warps take turns to fill one, and `Groups` warpgroups read them all.
// If their threads read it, and not only the tensor cores, every thread hands a stage on for
// itself, and only once its own accesses have ended: the order that compute-sanitizer can verify.
template <int Groups, int Fillers, int Stages, int StageBytes, bool IsReadByThreads = false>
struct Ring {
  static constexpr int fillers = Fillers, threads = Groups * group_threads + Fillers * warp_size;
  static constexpr int bytes = Stages * (StageBytes + 16);

  uint32_t base;

  __device__ uint32_t stage(int slot) const { return base + slot * StageBytes; }
  __device__ Barrier filled(int slot) const { return {stage(Stages) + 16 * slot}; }
  __device__ Barrier emptied(int slot) const { return {stage(Stages) + 16 * slot + 8}; }

  __device__ static Ring set_up(int bulk_copies) {
    extern __shared__ __align__(1024) char memory[];
    const Ring ring{static_cast<uint32_t>(__cvta_generic_to_shared(memory))};
    if (threadIdx.x < Stages) {
      ring.filled(threadIdx.x).set_up(warp_size + bulk_copies);
      ring.emptied(threadIdx.x).set_up(Groups * group_threads / (IsReadByThreads ? 1 : warp_size));
      warpgroup::publish_stores();
    }
    __syncthreads();
    return ring;
  }

  // This warp's place.
  int slot = 0, parity = 0;

  __device__ void advance(int steps) {
    slot += steps;
    if (slot >= Stages) slot -= Stages, parity ^= 1;
  }

  // Waits for the filler's next stage to be free, and calls copy(its address, its barrier).
  template <class Copy>
  __device__ void fill(Copy copy) {
    emptied(slot).wait(parity ^ 1);
    copy(stage(slot), filled(slot));
    if constexpr (IsReadByThreads) {
      wait_for_copies();
      filled(slot).arrive();
    } else {
      filled(slot).arrive_after_copies();
    }
    advance(Fillers);
  }

  // Waits for the next stage, calls multiply(its address) to start products into `sums`, and frees
  // it once they have ended.
  template <int Count, class Multiply>
  __device__ void read(FloatTile (&sums)[Count], bool is_needed, Multiply multiply) {
    filled(slot).wait(parity);
    if (is_needed) {
      warpgroup::publish_stores();
      multiply(stage(slot));
      warpgroup::wait();
#pragma unroll
      for (FloatTile& tile : sums) warpgroup::collect(tile);
    }
    __syncwarp();
    if (IsReadByThreads || lane() == 0) emptied(slot).arrive();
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
    const int place = 4 * i + lane() / 8;
    const int32_t row = __shfl_sync(whole_warp, own_row, place);
    sparse::copy_async(panel + panel_offset(place, piece),
                       column + uint64_t{pitch} * static_cast<uint32_t>(max(row, 0)),
                       is_inside && row >= 0);
  }
}

}  // namespace pixvox::gpu::hopper
