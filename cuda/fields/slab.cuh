// A warp's 32 samples, and how their columns move between memory and tensor-core tiles.
#pragma once

#include "../core/mma.cuh"
#include "pixvox/fields/features.h"

namespace pixvox::fields {

using gpu::FloatTile;
using gpu::HalfTile;
using gpu::Operand;
using gpu::tile_elements;
using gpu::tile_size;

// Sixteen columns of a slab.
template <class Tile>
struct Strip {
  static constexpr int n_tiles = Features::slab_rows / tile_size;
  Tile tiles[n_tiles];
};
using HalfStrip = Strip<HalfTile>;
using FloatStrip = Strip<FloatTile>;

__device__ inline void multiply_add(FloatStrip& sums, const HalfStrip& left,
                                    const HalfTile& right) {
#pragma unroll
  for (int m = 0; m < left.n_tiles; ++m) gpu::multiply_add(sums.tiles[m], left.tiles[m], right);
}

__device__ inline HalfStrip to_half(const FloatStrip& strip, float scale = 1) {
  return {gpu::to_half(strip.tiles[0], scale), gpu::to_half(strip.tiles[1], scale)};
}

// The order of a tile's rows is free, and is chosen so that each lane has four
// consecutive samples: one 16-byte access to a pair of feature columns.
class Slab {
 public:
  __device__ Slab(int64_t index, int64_t all_rows)
      : index_(index),
        rows_(lesser<int64_t>(all_rows - index * Features::slab_rows - gpu::lane() / 4 * 4, 4)) {}

  // With any rows beyond the batch too, which spares the test.
  __device__ explicit Slab(int64_t index) : index_(index), rows_(4) {}

  // Rows beyond the batch read as zero.
  __device__ HalfStrip load(const Features& features, int strip) const {
    uint4 low = {}, high = {};
    if (rows_ > 0) {
      low = *address(features, strip, 0);
      high = *address(features, strip, 2);
    }
    return {{{low.x, low.y, high.x, high.y}, {low.z, low.w, high.z, high.w}}};
  }

  // The same from rows, whose missing columns read as one.
  __device__ HalfStrip load(const Rows& rows, int strip) const {
    HalfStrip result = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = row_of(i / 4, i % 4),
                column = strip * tile_size + gpu::quadrant_column(i % 4);
      if (row >= rows_) continue;
      const Reals own = rows.from(index_ * Features::slab_rows + gpu::lane() / 4 * 4 + row).values;
      result.tiles[i / 4].quadrants[i % 4] =
          gpu::bits_of(__floats2half2_rn(column < rows.columns ? own[column] : 1,
                                         column + 1 < rows.columns ? own[column + 1] : 1));
    }
    return result;
  }

  // Apart from `load`, so that nothing waits for a load until its values are needed.
  __device__ HalfStrip without_missing_rows(HalfStrip strip) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (row_of(i / 4, i % 4) >= rows_) strip.tiles[i / 4].quadrants[i % 4] = 0;
    }
    return strip;
  }

  __device__ void store(const Features& features, int strip, const HalfStrip& values) const {
    if (rows_ <= 0) return;
    const uint32_t *a = values.tiles[0].quadrants, *b = values.tiles[1].quadrants;
    __stwb(address(features, strip, 0), make_uint4(a[0], a[1], b[0], b[1]));
    __stwb(address(features, strip, 2), make_uint4(a[2], a[3], b[2], b[3]));
  }

  // The same for f32 features.
  __device__ FloatStrip load_floats(const Features& features, int strip) const {
    FloatStrip result = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 loaded =
          rows_ > 0 ? float_address(features, strip, 2 * (i % 2))[i / 2] : float4{};
      float* v = result.tiles[i / 2].values + 4 * (i % 2);
      v[0] = loaded.x, v[1] = loaded.y, v[2] = loaded.z, v[3] = loaded.w;
    }
    return result;
  }

  __device__ void store_floats(const Features& features, int strip,
                               const FloatStrip& values) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* v = values.tiles[i / 2].values + 4 * (i % 2);
      if (rows_ > 0) float_address(features, strip, 2 * (i % 2))[i / 2] = {v[0], v[1], v[2], v[3]};
    }
  }

 private:
  __device__ float4* float_address(const Features& features, int strip, int quadrant) const {
    const int column = strip * tile_size + gpu::quadrant_column(quadrant);
    return reinterpret_cast<float4*>(features.column<float>(column) + own_rows(features));
  }

  __device__ static int row_of(int tile, int quadrant) { return 2 * tile + quadrant % 2; }

  __device__ uint4* address(const Features& features, int strip, int quadrant) const {
    const int column = strip * tile_size + gpu::quadrant_column(quadrant);
    return reinterpret_cast<uint4*>(features.column<__half>(column) + own_rows(features));
  }

  __device__ int64_t own_rows(const Features& features) const {
    return index_ * features.slab_stride + gpu::lane() / 4 * 8;
  }

  int64_t index_;
  int rows_;  // of this lane's four, how many are in the batch; may be negative
};

}  // namespace pixvox::fields
