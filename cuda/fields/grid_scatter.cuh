#pragma once

#include "grid.cuh"

namespace pixvox::fields {

// Where contributions to a table's gradient are added: to floats, whose sum depends on the order of
// the atomics, or to 64-bit fixed point, whose sum does not.
struct GradientSink {
  float* gradient;
  unsigned long long* fixed;  // or null; it begins at `first_param`
  int64_t first_param;
  const float* largest_contribution;
  int spare_bits;  // bits for one contribution, leaving room to add them all

  __device__ float per_unit() const {
    return fixed ? power_of_two(lesser(spare_bits - 1 - exponent_of(*largest_contribution), 126))
                 : 0;
  }

  // Infinities and NaN go to the floats, where they give the same result in any order.
  __device__ void add(int64_t param, float contribution, float per_unit) const {
    if (fixed && isfinite(contribution)) {
      atomicAdd(fixed + (param - first_param), __float2ll_rn(contribution * per_unit));
    } else {
      atomicAdd(gradient + param, contribution);
    }
  }
};

// A thread takes this many consecutive samples. Samples along a ray often lie in one cell, so with
// one sample each, neighbouring lanes' atomics would collide.
inline constexpr int consecutive_rows = 4;

// The positions of a thread's consecutive samples. Rows beyond the batch repeat its last.
template <int D>
struct ThreadPositions {
  Position<D> rows[consecutive_rows];

  ThreadPositions() = default;
  __device__ ThreadPositions(const float* positions, int64_t first, int64_t all_rows) {
    if (first + consecutive_rows <= all_rows && reinterpret_cast<uintptr_t>(positions) % 16 == 0) {
#pragma unroll
      for (int i = 0; i < D; ++i) {
        const float4 four = __ldg(reinterpret_cast<const float4*>(positions + first * D) + i);
        const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) rows[(4 * i + j) / D].coordinates[(4 * i + j) % D] = values[j];
      }
    } else {
#pragma unroll
      for (int j = 0; j < consecutive_rows; ++j)
        rows[j] = {positions, lesser(first + j, all_rows - 1)};
    }
  }
};

// Bit j tells whether row first + j is below `end` and trains the level.
__device__ inline unsigned training_rows(const TunedOptions& options, int level_index,
                                         int64_t first, int64_t end) {
  unsigned rows = (1u << lesser<int64_t>(consecutive_rows, end - first)) - 1;
  if (!options.limits_each_row()) return rows;
#pragma unroll
  for (int j = 0; j < consecutive_rows; ++j)
    rows &= ~(unsigned{!options.cutoff(lesser(first + j, end - 1)).trains(level_index)} << j);
  return rows;
}

// Calls visit(D, F, value of the gradient's type).
template <class Visit>
void with_scatter_types(const GridPass& op, Visit&& visit) {
  op.with_tuned_shape([&](auto dims, auto features) {
    op.samples.features.values.dtype == DType::f16 ? visit(dims, features, __half{})
                                                   : visit(dims, features, float{});
  });
}

void scatter_general(const GridPass& op, const GradientSink& sink, Gpu gpu);
// Raises `largest` to a bound on a third-order pass's contributions.
void bound_third_order(const GridPass& op, float steepest, float* largest, Gpu gpu);

// The two tuned kernels. `overlaps` is as for `launch_alongside`, and the first may leave half of
// each multiprocessor to the second.
void scatter_on_chip(const GridPass& op, const GradientSink& sink, bool overlaps, bool leaves_room,
                     Gpu gpu);
void scatter_in_l2(const GridPass& op, float* table_gradient, bool overlaps, Gpu gpu);

// Into how many parts a level is cut for `scatter_on_chip`.
int64_t parts_on_chip(const GridLevel& level, Gpu gpu);

}  // namespace pixvox::fields
