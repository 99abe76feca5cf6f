// Both networks on 16 samples, in one warp's registers, with the weights in shared memory.
//
// In an operand of mma.sync, a lane holds columns 2t, 2t + 1, 2t + 8 and 2t + 9 of a tile, where t
// is its place among four lanes. The first matrix's columns are reordered so that those are the
// four features of one level. A lane then interpolates whole entries, and needs no shuffle.
#pragma once

#include "../core/launch.cuh"
#include "../core/mma.cuh"
#include "pixvox/core/pack.h"
#include "pixvox/radiance/network.h"

namespace pixvox::radiance {

using gpu::FloatTile;
using gpu::HalfTile;
using gpu::Operand;
using gpu::SharedMatrix;
using gpu::tile_size;

inline constexpr int weight_bytes = n_weights * sizeof(__half);

// 16 rows of `Columns` values.
template <int Columns>
using HalfRows = Pack<HalfTile, Columns / tile_size>;
template <int Columns>
using FloatRows = Pack<FloatTile, Columns / tile_size>;

// Rounds to f16, after a ReLU if `Rectifies`. What is too large becomes the largest finite value,
// and NaN stays NaN.
template <bool Rectifies = false>
__device__ HalfTile saturated(const FloatTile& tile) {
  HalfTile result;
#pragma unroll
  for (int q = 0; q < 4; ++q) {
    const float low = tile.values[2 * q], high = tile.values[2 * q + 1];
    uint32_t& pair = result.quadrants[q];
#if __CUDA_ARCH__ >= 800
    if constexpr (Rectifies) {
      asm("cvt.rn.relu.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
#else
    constexpr float most = 65504, least = Rectifies ? 0 : -most;
    pair = gpu::bits_of(__floats2half2_rn(clamp(low, least, most), clamp(high, least, most)));
#endif
  }
  return result;
}

// The first of the two columns that this lane holds in a quadrant of a matrix's tile.
__device__ inline int stored_column(int matrix, int tile, int quadrant) {
  const int within =
      matrix == 0 ? gpu::lane() % 4 * 4 + quadrant / 2 * 2 : gpu::quadrant_column(quadrant);
  return tile * tile_size + within;
}

__device__ inline SharedMatrix shared_matrix(uint32_t base, int columns) {
  return {base, columns / 8 * SharedMatrix::quadrant_bytes, SharedMatrix::quadrant_bytes};
}

class SharedWeights {
 public:
  // All the block's threads call this, and then synchronise.
  __device__ SharedWeights(const void* params, void* memory)
      : base_(__cvta_generic_to_shared(memory)) {
#pragma unroll
    for (int m = 0; m < n_matrices; ++m) {
      const int across = columns_of(m) / tile_size;
      for (int i = gpu::warp_in_block(); i < rows_of(m) / tile_size * across;
           i += blockDim.x / gpu::warp_size) {
        HalfTile tile;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
          const int row = i / across * tile_size + gpu::quadrant_row(q);
          const int at = offset_of(m) + row * columns_of(m) + stored_column(m, i % across, q);
          tile.quadrants[q] = static_cast<const uint32_t*>(params)[at / 2];
        }
        matrix(m).store(i / across, i % across, tile);
      }
    }
  }

  // x * transpose(W)
  template <int M>
  __device__ FloatRows<rows_of(M)> forward(const HalfRows<columns_of(M)>& x) const {
    FloatRows<rows_of(M)> sums{};
#pragma unroll
    for (int k = 0; k < columns_of(M) / tile_size; ++k) {
#pragma unroll
      for (int n = 0; n < rows_of(M) / tile_size; ++n)
        gpu::multiply_add(sums[n], x[k], matrix(M).template load<Operand::right>(n, k));
    }
    return sums;
  }

  template <int M>
  __device__ HalfRows<n_neurons> hidden(const HalfRows<columns_of(M)>& x) const {
    const FloatRows<n_neurons> sums = forward<M>(x);
    HalfRows<n_neurons> result;
#pragma unroll
    for (int n = 0; n < n_neurons / tile_size; ++n) result[n] = saturated<true>(sums[n]);
    return result;
  }

  // The first `Columns` of delta * W.
  template <int M, int Columns = columns_of(M)>
  __device__ FloatRows<Columns> backward(const HalfRows<rows_of(M)>& delta) const {
    FloatRows<Columns> sums{};
#pragma unroll
    for (int n = 0; n < rows_of(M) / tile_size; ++n) {
#pragma unroll
      for (int k = 0; k < Columns / tile_size; ++k)
        gpu::multiply_add(sums[k], delta[n], matrix(M).template load<Operand::right, true>(n, k));
    }
    return sums;
  }

 private:
  __device__ SharedMatrix matrix(int m) const {
    return shared_matrix(base_ + offset_of(m) * sizeof(__half), columns_of(m));
  }

  uint32_t base_;
};

// `upper` is for the lane's row among the first eight, and `lower` for the other.
__device__ inline HalfTile harmonics_tile(const float* upper, const float* lower) {
  HalfTile tile;
#pragma unroll
  for (int q = 0; q < 4; ++q) {
    const auto pair = pack_at<2>((q % 2 ? lower : upper) + gpu::quadrant_column(q));
    tile.quadrants[q] = gpu::bits_of(__floats2half2_rn(pair[0], pair[1]));
  }
  return tile;
}

// A saved sample's features are 16 bytes from each of its four lanes.
template <class Word>
__device__ Word& saved_features(Word* features, int32_t slot) {
  return features[int64_t{slot} * 4 + gpu::lane() % 4];
}

}  // namespace pixvox::radiance
