#include "grid.cuh"

namespace pixvox::fields {
namespace {

// The derivatives, with respect to the cell's fractions, of the blend of its corners' `values`.
// Each step blends along one axis, which halves the values and the earlier axes' differences.
template <int D>
__device__ void differentiate_blend(const GridCell<D>& cell, float (&values)[1 << D],
                                    float (&slopes)[D]) {
  constexpr int n_edges = 1 << (D - 1);
  float differences[D][n_edges];
#pragma unroll
  for (int axis = 0; axis < D; ++axis) {
    const auto blend = [&](const float* pair) {
      return fmaf(cell.fraction[axis], pair[1] - pair[0], pair[0]);
    };
#pragma unroll
    for (int i = 0; i < n_edges; ++i) {
      if (i >= n_edges >> axis) continue;
#pragma unroll
      for (int d = 0; d < D; ++d) {
        if (d < axis) differences[d][i] = blend(differences[d] + 2 * i);
      }
      differences[axis][i] = values[2 * i + 1] - values[2 * i];
      values[i] = blend(values + 2 * i);
    }
  }
#pragma unroll
  for (int d = 0; d < D; ++d) slopes[d] = differences[d][0];
}

// out[sample, d] = sum over levels and corners of
//   d weight(corner) / dx[d] * dot(table[index(corner)], gradient[sample, level]).
// A launch for later levels adds to `out` instead.
// A thread takes one sample through the levels, so its sum needs no atomics and has a fixed order.
// Floor: 2^(D-1) sectors of L2 per sample and level, as in the forward pass.
template <int D, int F, class T>
__global__ void sum_input_gradients(const __grid_constant__ JobList<GridLevel> levels,
                                    const float* positions, const T* __restrict__ table,
                                    const Features gradient, const TunedOptions options,
                                    float* out) {
  const int64_t row = gpu::first_index();
  if (row >= gradient.rows) return;
  const Position<D> position(positions, row);
  const LevelCutoff cutoff = options.cutoff(row);
  float sums[D] = {};
  for (int i = 0; i < levels.count; ++i) {
    const GridLevel level = levels.jobs[i];
    if (!cutoff.reads(level.column / F)) continue;
    const GridCell<D> cell = position.cell(level, false);
    uint32_t entries[cell.n_corners];
    cell.entries(level, entries);
    const auto* own_table = reinterpret_cast<const Pack<T, F>*>(table) + level.offset;
    // Hides the sum, or the compiler would add the level's offset to each index in 64 bits.
    asm("" : "+l"(own_table));
    __builtin_assume(__isGlobal(own_table));
    Pack<T, F> corners[cell.n_corners];
#pragma unroll
    for (int corner = 0; corner < cell.n_corners; ++corner)
      corners[corner] = own_table[entries[corner]];
    float upstream[F];
    if constexpr (F == 1) upstream[0] = gradient.get(row, level.column);
#pragma unroll
    for (int f = 0; f + 1 < F; f += 2)
      gradient.values.get_pair(gradient.offset(row, level.column + f), upstream[f],
                               upstream[f + 1]);
    float dots[cell.n_corners] = {}, slopes[D];
#pragma unroll
    for (int corner = 0; corner < cell.n_corners; ++corner) {
#pragma unroll
      for (int f = 0; f < F; ++f) dots[corner] += upstream[f] * convert<float>(corners[corner][f]);
    }
    differentiate_blend(options.is_smooth ? smoothed(cell) : cell, dots, slopes);
#pragma unroll
    for (int d = 0; d < D; ++d) {
      if (options.is_smooth) slopes[d] *= smoothstep_slope(cell.fraction[d]);
      sums[d] += level.scale * slopes[d];
    }
  }
  const bool adds = levels.jobs[0].column > 0;
  const float scale = gradient.scale(row);
#pragma unroll
  for (int d = 0; d < D; ++d) out[row * D + d] = sums[d] * scale + (adds ? out[row * D + d] : 0);
}

}  // namespace

void run(const GridInputGradient& op, Gpu gpu) {
  if (!op.has_tuned_kernels(op.table)) return run_general(op, gpu);
  const unsigned blocks = divide_up(op.samples.features.rows, gpu::default_block_size);
  with_grid_types(op, op.table.dtype, [&]<class T>(auto dims, auto features, T) {
    for_each_list(op.levels, [&](const JobList<GridLevel>& levels) {
      gpu::launch_kernel(sum_input_gradients<dims.value, features.value, T>, {blocks}, gpu, levels,
                         op.samples.inputs, static_cast<const T*>(op.table.data),
                         op.samples.features, op.tuned_options(), op.out);
    });
  });
}

}  // namespace pixvox::fields
