#pragma once

#include "grid.cuh"

namespace pixvox::fields {

// Where the shares of a table's gradient go: to float atomics, whose result depends on their order,
// or to 64-bit fixed point, whose result does not.
struct GradientSink {
  float* gradient;
  unsigned long long* fixed;  // or null; it begins at `first_param`
  int64_t first_param;
  const float* largest_share;
  int spare_bits;  // of the 63, beyond what the number of shares takes

  __device__ float per_unit() const {
    return fixed ? power_of_two(lesser(spare_bits - 1 - exponent_of(*largest_share), 126)) : 0;
  }

  // Infinities and NaN sum to the same in any order.
  __device__ void add(int64_t param, float share, float per_unit) const {
    if (fixed && isfinite(share)) {
      atomicAdd(fixed + (param - first_param), __float2ll_rn(share * per_unit));
    } else {
      atomicAdd(gradient + param, share);
    }
  }
};

void scatter_general(const GridPass& op, const GradientSink& sink, Gpu gpu);
void scatter_tuned(const GridPass& op, const GradientSink& sink, Gpu gpu);

}  // namespace pixvox::fields
