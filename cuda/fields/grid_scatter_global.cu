// Sums the gradient of large levels by atomics in L2. Fusing Adam into this kernel, to update one
// level while the next is summed, gains nothing: the two compete for L2's bandwidth.
#include <utility>

#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

constexpr int threads = gpu::default_block_size;
constexpr int block_rows = threads / 2 * consecutive_rows;

struct Scatter {
  JobList<GridLevel> levels;
  const float* positions;
  Features gradient;
  float* table_gradient;
  bool joins_neighbours;
  TunedOptions options;
};

// The blocks of level blockIdx.y prefetch the next level's gradient into L2 sequentially, which
// DRAM serves faster than scattered misses. That pays if the samples touch most of the level and it
// fits in L2.
template <int F>
__device__ void prefetch_next_level(const Scatter& op) {
  constexpr int max_params = 1 << 21, step = 16;
  if (blockIdx.y + 1 == op.levels.count) return;
  const GridLevel& next = op.levels.jobs[blockIdx.y + 1];
  if (next.size > lesser<int64_t>(4 * op.gradient.rows, max_params / F)) return;
  for (int64_t at = gpu::first_index() * step; at < next.size * F; at += gpu::index_stride() * step)
    gpu::prefetch_to_l2(op.table_gradient + next.offset * F + at);
}

// gradient[index(corner), :] += weight(corner) * dL/d features[sample, level, :].
// blockIdx.y picks the level. Two lanes take four consecutive samples, one lane for each side of
// the cell along x: those entries are mostly neighbours, and L2 adds to both in one operation.
// Where they are known to form one aligned vector (`joins`), a lane adds to both itself, and the
// two lanes divide the cell along its last axis instead. Consecutive samples in one cell are summed
// in registers first.
// Floor: 2^(D-1) atomic operations in L2 per sample and level.
template <int D, int F, class T>
__global__ void __launch_bounds__(threads) scatter_levels(const __grid_constant__ Scatter op) {
  gpu::end_after_previous();
  const GridLevel level = op.levels.jobs[blockIdx.y];
  if (!op.options.batch_cutoff().trains(level.column / F)) return;
  prefetch_next_level<F>(op);
  const Features& gradient = op.gradient;
  const int64_t first = int64_t{blockIdx.x} * block_rows + threadIdx.x / 2 * consecutive_rows;
  if (first >= gradient.rows) return;
  const int side = threadIdx.x % 2;
  const ThreadPositions<D> own_positions(op.positions, first, gradient.rows);
  const float scale = gradient.scale(first);
  const int odd = F == 1 ? (gradient.first_column + level.column) & 1 : 0;
  Pack<T, 2 * consecutive_rows> pairs[(F + 1) / 2];
#pragma unroll
  for (int f = 0; f < F; f += 2)
    pairs[f / 2] =
        pack_at<2 * consecutive_rows>(gradient.column<T>(level.column + f - odd) + 2 * first);
  const unsigned trains = training_rows(op.options, level.column / F, first, gradient.rows);

  constexpr int corners = GridCell<D>::n_corners / 2;
  float contributions[corners][F] = {};
  const auto cell_of = [&](int j) {
    return own_positions.rows[j].cell(level, op.options.is_smooth);
  };
  GridCell<D> next = cell_of(0);
#pragma unroll
  for (int j = 0; j < consecutive_rows; ++j) {
    if (!(trains >> j & 1)) {
      if (j + 1 < consecutive_rows) next = cell_of(j + 1);
      continue;
    }
    const GridCell<D> cell = next;
    const bool joins = F <= 2 && op.joins_neighbours && level.hashed && cell.vertex[0] % 2 == 0;
    const auto corner = [&](int i) { return joins ? corners * side + i : side | 2 * i; };
#pragma unroll
    for (int f = 0; f < F; ++f) {
      const T stored = odd ? pairs[0][2 * j + 1] : pairs[f / 2][2 * j + f % 2];
#pragma unroll
      for (int i = 0; i < corners; ++i)
        contributions[i][f] += cell.weight(corner(i)) * (scale * convert<float>(stored));
    }
    if (j + 1 < consecutive_rows) {
      next = cell_of(j + 1);
      bool stays = trains >> (j + 1) & 1;
#pragma unroll
      for (int d = 0; d < D; ++d) stays &= next.vertex[d] == cell.vertex[d];
      if (stays) continue;
    }
    float* const table = op.table_gradient + level.offset * F;
    if (joins) {
#pragma unroll
      for (int i = 0; i < corners; i += 2) {
        const uint32_t entry = cell.hashed_index(level, corners * side + i);
        float both[2 * F];
#pragma unroll
        for (int f = 0; f < 2 * F; ++f)
          both[f] = entry % 2 != f / F ? contributions[i + 1][f % F] : contributions[i][f % F];
        gpu::atomic_add(table + int64_t{entry & ~1u} * F, both);
      }
    } else {
      uint32_t entries[corners];
      cell.entries(level, entries, side);
#pragma unroll
      for (int i = 0; i < corners; ++i)
        gpu::atomic_add(table + int64_t{entries[i]} * F, contributions[i]);
    }
#pragma unroll
    for (int i = 0; i < corners * F; ++i) contributions[i / F][i % F] = 0;
  }
}

}  // namespace

void scatter_in_l2(const GridPass& op, float* table_gradient, bool overlaps, Gpu gpu) {
  const Features& gradient = op.samples.features;
  const bool joins_neighbours = Reals{table_gradient}.is_aligned_to(16) &&
                                std::ranges::all_of(op.levels, [](const GridLevel& level) {
                                  return (level.offset | level.size) % 2 == 0;
                                });
  with_scatter_types(op, [&]<class T>(auto dims, auto features, T) {
    for_each_list(op.levels, [&](const JobList<GridLevel>& levels) {
      const dim3 blocks(divide_up(gradient.rows, block_rows), levels.count);
      gpu::launch_alongside(std::exchange(overlaps, false),
                            scatter_levels<dims.value, features.value, T>, {blocks}, gpu,
                            Scatter{levels, op.samples.inputs, gradient, table_gradient,
                                    joins_neighbours, op.tuned_options()});
    });
  });
}

}  // namespace pixvox::fields
