// A warp's sum of the last matrix's gradient. With few outputs it is small, and summing it on the
// way spares spilling a whole layer for it.
#pragma once

#include "mlp.cuh"

namespace pixvox::fields {

template <int Strips>
class LastSums {
 public:
  __device__ LastSums(char* shared, int warp)
      : all_(reinterpret_cast<float4*>(shared)), own_(all_ + warp * per_warp + gpu::lane()) {}

  __device__ void clear() const {
#pragma unroll
    for (int n = 0; n < Strips; ++n) own_[n * gpu::warp_size] = {};
  }

  __device__ void add(const HalfStrip (&input)[Strips], const HalfStrip& delta, float scale) const {
    const HalfTile outputs[] = {gpu::transposed(delta.tiles[0]), gpu::transposed(delta.tiles[1])};
#pragma unroll
    for (int n = 0; n < Strips; ++n) {
      FloatTile product = {};
#pragma unroll
      for (int m = 0; m < 2; ++m)
        gpu::multiply_add(product, gpu::transposed(input[n].tiles[m]), outputs[m]);
      const float* v = product.values;
      const float4 sum = own_[n * gpu::warp_size];
      own_[n * gpu::warp_size] = {sum.x + scale * v[0], sum.y + scale * v[1], sum.z + scale * v[2],
                                  sum.w + scale * v[3]};
    }
  }

  // After a barrier, the block adds up its warps' sums into the matrix's first rows.
  __device__ void store(float* rows, int warps) const {
    for (int i = threadIdx.x; i < 4 * per_warp; i += blockDim.x) {
      float total = 0;
      for (int warp = 0; warp < warps; ++warp) total += (&all_[warp * per_warp].x)[i];
      const int value = i % 4, lane = i / 4 % gpu::warp_size, strip = i / 4 / gpu::warp_size;
      rows[(lane % 4 * 2 + value % 2) * Strips * tile_size + strip * tile_size + value / 2 * 8 +
           lane / 4] = total;
    }
  }

 private:
  static constexpr int per_warp = Strips * gpu::warp_size;
  static_assert(4 * per_warp == few_outputs * Strips * tile_size);

  float4 *all_, *own_;
};

}  // namespace pixvox::fields
