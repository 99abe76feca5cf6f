#include "pixvox/fields/grid_general.h"

#include "grid.cuh"

namespace pixvox::fields {
namespace {

using Levels = JobList<GridLevel>;

// In the first two, a thread takes one sample of level blockIdx.y.
// Floor: 2^D scattered accesses to L2 a sample and level.

template <int D, class T>
__global__ void interpolate(const __grid_constant__ Levels levels, const GeneralGridPass pass,
                            const T* __restrict__ table) {
  const int64_t row = gpu::first_index();
  if (row < pass.features.rows) pass.interpolate<D>(levels.jobs[blockIdx.y], row, table);
}

template <int D, class T>
__global__ void scatter(const __grid_constant__ Levels levels, const GeneralGridPass pass,
                        float* table_gradient) {
  const int64_t row = gpu::first_index();
  if (row >= pass.features.rows) return;
  pass.scatter<D, T>(levels.jobs[blockIdx.y], row,
                     [=](int64_t index, float share) { atomicAdd(table_gradient + index, share); });
}

// A thread takes one sample through the levels, so its sum needs no atomics.
template <int D, class T>
__global__ void add_input_gradients(const __grid_constant__ Levels levels,
                                    const GeneralGridPass pass, const T* __restrict__ table,
                                    float* out) {
  const int64_t row = gpu::first_index();
  if (row >= pass.features.rows) return;
  for (int i = 0; i < levels.count; ++i)
    pass.add_input_gradient<D>(levels.jobs[i], row, table, out);
}

// launch(D, value of the feature type, blocks for the rows, levels)
template <class Launch>
void for_each_launch(const GridLayout& layout, const Features& features, Launch&& launch) {
  const unsigned blocks = divide_up(features.rows, gpu::default_block_size);
  with_grid_dims(layout.n_dims, [&](auto dims) {
    with_feature_type(features.dtype, [&](auto type) {
      for_each_list(layout.levels,
                    [&](const Levels& levels) { launch(dims, type, blocks, levels); });
    });
  });
}

}  // namespace

void run(const GeneralGridForward& op, Gpu gpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.out};
  for_each_launch(op.layout, op.out,
                  [&]<class T>(auto dims, T, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(interpolate<dims.value, T>, {dim3(blocks, levels.count)},
                                       gpu, levels, pass, static_cast<const T*>(op.table));
                  });
}

void run(const GeneralGridBackward& op, Gpu gpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.gradient};
  for_each_launch(op.layout, op.gradient,
                  [&]<class T>(auto dims, T, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(scatter<dims.value, T>, {dim3(blocks, levels.count)}, gpu,
                                       levels, pass, op.table_gradient);
                  });
}

void run(const GridInputGradient& op, Gpu gpu) {
  const GeneralGridPass pass{op.layout, op.positions, op.gradient};
  for_each_launch(op.layout, op.gradient,
                  [&]<class T>(auto dims, T, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(add_input_gradients<dims.value, T>, {blocks}, gpu, levels,
                                       pass, static_cast<const T*>(op.table), op.out);
                  });
}

}  // namespace pixvox::fields
