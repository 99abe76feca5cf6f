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

// A thread takes this many consecutive samples. Along a ray they often share a cell, and so would
// lanes that took one each.
inline constexpr int run_rows = 4;

// The positions of a run. Those beyond the batch repeat its last.
template <int D>
struct PositionRun {
  Position<D> rows[run_rows];

  PositionRun() = default;
  __device__ PositionRun(const float* positions, int64_t first, int64_t all_rows) {
    if (first + run_rows <= all_rows && reinterpret_cast<uintptr_t>(positions) % 16 == 0) {
#pragma unroll
      for (int i = 0; i < D; ++i) {
        const float4 four = __ldg(reinterpret_cast<const float4*>(positions + first * D) + i);
        const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) rows[(4 * i + j) / D].coordinates[(4 * i + j) % D] = values[j];
      }
    } else {
#pragma unroll
      for (int j = 0; j < run_rows; ++j) rows[j] = {positions, lesser(first + j, all_rows - 1)};
    }
  }
};

// Calls visit(D, F, value of the gradient's type).
template <class Visit>
void with_scatter_types(const GridPass& op, Visit&& visit) {
  op.with_tuned_shape([&](auto dims, auto features) {
    op.samples.features.values.dtype == DType::f16 ? visit(dims, features, __half{})
                                                   : visit(dims, features, float{});
  });
}

void scatter_general(const GridPass& op, const GradientSink& sink, Gpu gpu);

// The two tuned kernels. `overlaps` is as for `launch_alongside`, and the first may leave half of
// each multiprocessor to the second.
void scatter_on_chip(const GridPass& op, const GradientSink& sink, bool overlaps, bool leaves_room,
                     Gpu gpu);
void scatter_to_memory(const GridPass& op, float* table_gradient, bool overlaps, Gpu gpu);

// Into how many parts a level is cut for `scatter_on_chip`.
int64_t parts_on_chip(const GridLevel& level, Gpu gpu);

}  // namespace pixvox::fields
