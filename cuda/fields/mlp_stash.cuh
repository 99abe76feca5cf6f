// Where the fused network keeps a slab's activations and gradients.
#pragma once

#include "../core/wgmma.cuh"
#include "pixvox/fields/mlp_plan.h"
#include "slab.cuh"

namespace pixvox::fields {

// A slab's strips in shared memory, as four rows of quadrants in a matrix that a team shares.
struct SharedStrips {
  static constexpr bool keeps_signs = false;

  gpu::SharedMatrix matrix;

  __device__ void store(int strip, const HalfStrip& values) const {
    matrix.store(0, strip, values.tiles[0]);
    matrix.store(1, strip, values.tiles[1]);
  }
  __device__ HalfStrip load(int strip) const {
    return {matrix.load<Operand::left>(0, strip), matrix.load<Operand::left>(1, strip)};
  }

  // Each lane can also reach one whole sample. This numbering avoids bank conflicts.
  __device__ static int own_row() { return gpu::lane() % 8 * 4 + gpu::lane() / 8; }
  __device__ __half& own(int column) const {
    auto* line = static_cast<uint4*>(__cvta_shared_to_generic(matrix.base)) + gpu::lane() +
                 (column >> 3) * (matrix.column_stride / 16);
    return static_cast<__half*>(__builtin_assume_aligned(line, 16))[column & 7];
  }
};

// The same in global memory, as Spill::features has it.
struct FeatureStrips {
  Slab slab;
  const Features& features;

  __device__ FeatureStrips(const Features& features, int64_t index)
      : slab(index, features.rows), features(features) {}

  __device__ void store(int strip, const HalfStrip& values) const {
    slab.store(features, strip, values);
  }
  __device__ HalfStrip load(int strip) const { return slab.load(features, strip); }
};

// And as Spill::tiles has it: two slabs at a time, laid out as a SharedMatrix, so that
// a run of strips is one copy away from wgmma. Rows beyond the batch are stored too.
class TiledStrips {
 public:
  static constexpr int slabs = 2, bytes_per_strip = slabs * strip_bytes;

  __device__ TiledStrips(const Features& features, int64_t index)
      : own_(static_cast<uint32_t*>(features.values.data) +
             index / slabs * (features.columns / tile_size * words) + index % slabs * words / 4 +
             gpu::lane()) {}

  __device__ void store(int strip, const HalfStrip& values) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) __stwb(address(strip, i), values.tiles[i / 4].quadrants[i % 4]);
  }
  __device__ HalfStrip load(int strip) const {
    HalfStrip values;
#pragma unroll
    for (int i = 0; i < 8; ++i) values.tiles[i / 4].quadrants[i % 4] = *address(strip, i);
    return values;
  }

  // Starts a bulk copy of `count` strips that the warp has just put in shared memory. Ordinary
  // stores would hold it up for as long as memory takes.
  __device__ void copy_from(const SharedStrips& strips, int first, int count, int to_strip) const {
    gpu::warpgroup::publish_stores();
    __syncwarp();
    if (gpu::lane() < 2 * count) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(
                       own_ - gpu::lane() + to_strip * words + gpu::lane() * (words / 2)),
                   "r"(strips.matrix.address(0, first) + gpu::lane() * (strip_bytes / 2)),
                   "n"(strip_bytes / 2)
                   : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }

  // Until all but the last few copies have read their strips.
  template <int Pending>
  __device__ static void wait_for_copies() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
    __syncwarp();
  }

  __device__ static gpu::SharedMatrix copied_to(uint32_t base) {
    return {base, gpu::SharedMatrix::quadrant_bytes, bytes_per_strip / 2};
  }

 private:
  static constexpr int words = bytes_per_strip / sizeof(uint32_t);

  __device__ uint32_t* address(int strip, int i) const {
    return own_ + strip * words + i % 4 / 2 * (words / 2) + (i / 4 * 2 + i % 2) * gpu::warp_size;
  }

  uint32_t* own_;
};

// A stash in global memory. All that ReLU's derivative needs stays on chip, as a bit a value.
template <class Memory>
struct SpilledStrips : Memory {
  static constexpr bool keeps_signs = true;

  uint16_t* signs;     // this lane's
  SharedStrips relay;  // if the plan `relays`

  __device__ void store_signs(int index, const HalfStrip& values) const {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      bits |= __hgt2_mask(gpu::pair_of(values.tiles[i / 4].quadrants[i % 4]), __half2{}) &
              0x80000080u >> i;
    signs[index * gpu::warp_size] = __byte_perm(bits, 0, 0x30);
  }

  __device__ HalfStrip where_positive(int index, HalfStrip values) const {
    const uint32_t bits = signs[index * gpu::warp_size];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // Spreads the top bit of each of the two bytes over one half of the word.
      uint32_t mask;
      asm("prmt.b32 %0, %1, 0, 0x9988;" : "=r"(mask) : "r"(bits << i));
      values.tiles[i / 4].quadrants[i % 4] &= mask;
    }
    return values;
  }
};

}  // namespace pixvox::fields
