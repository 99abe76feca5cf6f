#pragma once

#include "warp.cuh"

namespace pixvox::gpu {

// Every lane gets the result, and the order of the additions is fixed.
__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int distance = warp_size / 2; distance; distance /= 2) {
    value += __shfl_xor_sync(whole_warp, value, distance);
  }
  return value;
}

// Floats that are not negative are ordered as their bits are.
__device__ inline float warp_max_magnitude(float magnitude) {
#if __CUDA_ARCH__ >= 800
  return __uint_as_float(__reduce_max_sync(whole_warp, __float_as_uint(magnitude)));
#else
#pragma unroll
  for (int distance = warp_size / 2; distance; distance /= 2) {
    magnitude = fmaxf(magnitude, __shfl_xor_sync(whole_warp, magnitude, distance));
  }
  return magnitude;
#endif
}

// Every thread gets the result. `scratch` holds a float for each warp, and is free to reuse after
// the next barrier.
__device__ inline float block_sum(float value, float* scratch) {
  value = warp_sum(value);
  if (lane() == 0) scratch[threadIdx.x / warp_size] = value;
  __syncthreads();
  return warp_sum(lane() < blockDim.x / warp_size ? scratch[lane()] : 0.f);
}

// Adds to N neighbouring floats, which are aligned to the size of all N.
template <int N>
__device__ void atomic_add(float* address, const float (&values)[N]) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N % 4 == 0) {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      atomicAdd(reinterpret_cast<float4*>(address + i),
                make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]));
    }
  } else if constexpr (N == 2) {
    atomicAdd(reinterpret_cast<float2*>(address), make_float2(values[0], values[1]));
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < N; ++i) atomicAdd(address + i, values[i]);
  }
}

}  // namespace pixvox::gpu
