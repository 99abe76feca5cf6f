// The grid's passes for options that have no tuned kernels, and for higher derivatives.
// Floor of each: 2^D scattered accesses to L2 per sample and level.
#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

using Levels = JobList<GridLevel>;

// features[sample, level] = sum over the cell's corners of weight(corner) * table[index(corner)].
// blockIdx.y picks the level, and a thread takes one sample.
template <int D, class Number>
__global__ void interpolate(const __grid_constant__ Levels levels, const GridView grid) {
  const int64_t row = gpu::first_index();
  if (row < grid.samples.features.rows) grid.interpolate<D, Number>(levels.jobs[blockIdx.y], row);
}

// gradient[index(corner), f] += weight(corner) * dL/d features[sample, level, f], by atomics.
// blockIdx.y picks the level. A sample has 2 * n_features threads, one for each feature on each
// side of the cell along x, so that neighbouring lanes mostly add to neighbouring addresses.
template <int D, class Number>
__global__ void scatter(const __grid_constant__ Levels levels, const GridView grid,
                        const GradientSink sink) {
  const GridLevel level = levels.jobs[blockIdx.y];
  const int feature_bits = __ffs(grid.rules.n_features) - 1;
  const int feature = threadIdx.x & (grid.rules.n_features - 1),
            side = threadIdx.x >> feature_bits & 1;
  const int64_t row = gpu::first_index() >> (feature_bits + 1), rows = grid.samples.features.rows;
  if (row >= rows) return;
  const Number upstream = grid.samples.feature<Number>(row, level.column + feature);
  const float per_unit = sink.per_unit();
  grid.cell<D, Number>(level, row)
      .for_each_contribution(side, 2, rows, [&](int64_t first, Number weight) {
        sink.add(first + feature, result_of(weight * upstream), per_unit);
      });
}

// out[sample, d] += sum over levels and corners of
//   d weight(corner) / dx[d] * dot(table[index(corner)], dL/d features[sample, level]).
// A thread takes one sample through the levels, so its sum needs no atomics.
template <int D, class Number>
__global__ void add_input_gradients(const __grid_constant__ Levels levels, const GridView grid,
                                    float* out) {
  const int64_t row = gpu::first_index();
  if (row < grid.samples.features.rows)
    grid.add_input_gradient<D, Number>(levels.jobs, levels.count, row, out);
}

// largest = max(largest, a bound on each finite contribution of a third-order pass): the product
// rule on magnitudes. `steepest` bounds a blend weight's derivative, and three times its square the
// second. A thread takes one sample.
__global__ void bound_third_order_contributions(const Samples samples, int width, float steepest,
                                                float* largest) {
  const int64_t row = lesser(gpu::first_index(), samples.features.rows - 1);
  float first = 0, second = 0, bound = 0;
  for (int d = 0; d < samples.n_dims; ++d) {
    const HyperDual x = samples.input<HyperDual>(row, d);
    first += steepest * fabsf(x.value.slope), second += steepest * fabsf(x.slope.value);
  }
  for (int column = 0; column < width; ++column) {
    const HyperDual gradient = samples.feature<HyperDual>(row, column);
    const float contribution = 3 * first * second * fabsf(gradient.value.value) +
                               second * fabsf(gradient.value.slope) +
                               first * fabsf(gradient.slope.value) + fabsf(gradient.slope.slope);
    if (isfinite(contribution)) bound = fmaxf(bound, contribution);
  }
  bound = gpu::warp_max_magnitude(bound);
  if (gpu::lane() == 0) atomicMax(reinterpret_cast<unsigned*>(largest), bits_of(bound));
}

// launch(D, value of the number type, blocks for the rows, levels)
template <class Launch>
void for_each_launch(const GridPass& op, int lanes_per_row, Launch&& launch) {
  const unsigned blocks =
      divide_up(lanes_per_row * op.samples.features.rows, gpu::default_block_size);
  op.with_general_shape([&](auto dims, auto number) {
    for_each_list(op.levels, [&](const Levels& levels) { launch(dims, number, blocks, levels); });
  });
}

}  // namespace

void run_general(const GridForward& op, Gpu gpu) {
  for_each_launch(op, 1,
                  [&]<class Number>(auto dims, Number, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(interpolate<dims.value, Number>,
                                       {dim3(blocks, levels.count)}, gpu, levels, GridView(op));
                  });
}

void scatter_general(const GridPass& op, const GradientSink& sink, Gpu gpu) {
  for_each_launch(op, 2 * op.rules.n_features,
                  [&]<class Number>(auto dims, Number, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(scatter<dims.value, Number>, {dim3(blocks, levels.count)},
                                       gpu, levels, GridView(op), sink);
                  });
}

void bound_third_order(const GridPass& op, float steepest, float* largest, Gpu gpu) {
  const unsigned blocks = divide_up(op.samples.features.rows, gpu::default_block_size);
  gpu::launch_kernel(bound_third_order_contributions, {blocks}, gpu, op.samples,
                     op.rules.n_levels * op.rules.n_features, steepest, largest);
}

void run_general(const GridInputGradient& op, Gpu gpu) {
  for_each_launch(op, 1,
                  [&]<class Number>(auto dims, Number, unsigned blocks, const Levels& levels) {
                    gpu::launch_kernel(add_input_gradients<dims.value, Number>, {blocks}, gpu,
                                       levels, GridView(op), op.out);
                  });
}

}  // namespace pixvox::fields
