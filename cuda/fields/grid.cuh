// What the grid's kernels share. Each takes one level at a time, so that its table stays in cache.
#pragma once

#include <vector>

#include "../core/job_list.cuh"
#include "../core/launch.cuh"
#include "pixvox/core/pack.h"
#include "pixvox/fields/grid.h"

namespace pixvox::fields {

using gpu::for_each_list;
using gpu::JobList;

// The size of a block that uses all of a multiprocessor's shared memory.
inline constexpr int on_chip_threads = 1024;

// Calls visit(D, F, value of the type).
template <class Visit>
void with_grid_types(const GridPass& op, DType dtype, Visit&& visit) {
  op.with_tuned_shape([&](auto dims, auto features) {
    with_model_type(dtype, [&](auto type) { visit(dims, features, type); });
  });
}

void run_general(const GridForward& op, Gpu gpu);
void run_general(const GridInputGradient& op, Gpu gpu);

template <int D>
struct Position {
  float coordinates[D];

  Position() = default;
  __device__ Position(const float* positions, int64_t row) {
#pragma unroll
    for (int d = 0; d < D; ++d) coordinates[d] = __ldg(positions + row * D + d);
  }
  __device__ GridCell<D> cell(const GridLevel& level, bool is_smooth) const {
    const GridCell<D> linear(coordinates, level.scale);
    return is_smooth ? smoothed(linear) : linear;
  }
};

// The consecutive rows that one block takes. All slices but the last are whole warp tiles.
struct RowSlice {
  int64_t begin;
  int rows;

  __device__ RowSlice(int64_t all_rows, int64_t rows_per_slice, int index)
      : begin(index * rows_per_slice), rows(lesser(rows_per_slice, all_rows - begin)) {}

  // The rows per slice for which `jobs` jobs together give each multiprocessor about one block.
  static int64_t size(int64_t all_rows, int jobs, Gpu gpu) {
    constexpr int64_t max_rows = 1 << 20;
    const int slices = greater(1, gpu.properties.multiprocessors / jobs);
    return lesser(max_rows, round_up(divide_up(all_rows, slices), Features::warp_tile_rows));
  }
};

// Calls use(i, load(i)) for i below `count`, spread over a block's threads, with InFlight loads
// issued before their first use. It stops when fewer are left, and returns this thread's next i.
template <int InFlight, int Threads = on_chip_threads, class Load, class Use>
__device__ int for_most_loaded(int count, Load&& load, Use&& use) {
  int i = threadIdx.x;
  for (; i + (InFlight - 1) * Threads < count; i += InFlight * Threads) {
    decltype(load(i)) loaded[InFlight];
#pragma unroll
    for (int j = 0; j < InFlight; ++j) loaded[j] = load(i + j * Threads);
#pragma unroll
    for (int j = 0; j < InFlight; ++j) use(i + j * Threads, loaded[j]);
  }
  return i;
}

// The same for every i below `count`.
template <int InFlight, int Threads = on_chip_threads, class Load, class Use>
__device__ void for_each_loaded(int count, Load&& load, Use&& use) {
  int i = for_most_loaded<InFlight, Threads>(count, load, use);
#pragma unroll 1
  for (; i < count; i += Threads) use(i, load(i));
}

}  // namespace pixvox::fields
