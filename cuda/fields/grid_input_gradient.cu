#include "grid.cuh"

namespace pixvox::fields {
namespace {

// A thread takes one sample through the levels, so its sum needs no atomics.
// Floor: as the forward pass from memory.
template <int D, int F, class T>
__global__ void add_input_gradients(const __grid_constant__ JobList<GridLevel> levels,
                                    const float* positions, const T* __restrict__ table,
                                    const Features gradient, float* out) {
  const int64_t row = gpu::first_index();
  if (row >= gradient.rows) return;
  const Position<D> position(positions, row);
  const bool begins_sum = levels.jobs[0].column == 0;
  float sum[D];
#pragma unroll
  for (int d = 0; d < D; ++d) sum[d] = begins_sum ? 0 : out[row * D + d];
  for (int i = 0; i < levels.count; ++i) {
    add_input_gradient<D, F>(levels.jobs[i], position.coordinates, table, gradient, row, sum);
  }
#pragma unroll
  for (int d = 0; d < D; ++d) out[row * D + d] = sum[d];
}

}  // namespace

void run(const GridInputGradient& op, Gpu gpu) {
  const dim3 blocks(divide_up(op.gradient.rows, gpu::default_block_size));
  with_grid_types(op.layout, op.gradient.dtype, [&]<class T>(auto dims, auto features, T) {
    constexpr int D = dims, F = features;
    for_each_list(op.layout.levels, [&](const JobList<GridLevel>& levels) {
      gpu::launch_kernel(add_input_gradients<D, F, T>, {blocks}, gpu, levels, op.positions,
                         static_cast<const T*>(op.table), op.gradient, op.out);
    });
  });
}

}  // namespace pixvox::fields
