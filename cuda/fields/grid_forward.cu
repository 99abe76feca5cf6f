#include "grid.cuh"

namespace pixvox::fields {
namespace {

// Below this many rows, copying a table to shared memory costs more than it saves.
constexpr int64_t min_rows_on_chip = 1 << 16;
// With more inputs, even a level of the default resolution is too large for shared memory.
constexpr int max_dims_on_chip = 3;

// `out` points at the level's first column.
template <int F, class T>
__device__ void store(const Pack<float, F>& sums, T* out, int64_t pitch) {
  if constexpr (F == 1) {
    *out = convert<T>(sums[0]);
  } else {
#pragma unroll
    for (int f = 0; f < F; f += 2) {
      pack_at<2>(out + f * pitch) = {convert<T>(sums[f]), convert<T>(sums[f + 1])};
    }
  }
}

// `table` points at the level's first entry.
template <int F, int D, class T>
__device__ Pack<float, F> interpolate(const GridLevel& level, const GridCell<D>& cell,
                                      const T* table) {
  constexpr int n_corners = GridCell<D>::n_corners;
  uint32_t entries[n_corners];
  cell.entries(level, entries);
  Pack<float, F> sums{};
#pragma unroll
  for (int corner = 0; corner < n_corners; ++corner) {
    const auto entry = reinterpret_cast<const Pack<T, F>*>(table)[entries[corner]];
#pragma unroll
    for (int f = 0; f < F; ++f) sums[f] += cell.weight(corner) * convert<float>(entry[f]);
  }
  return sums;
}

// out[sample, level] = sum over the cell's 2^D corners of weight(corner) * table[index(corner)],
// or zero for a level beyond the sample's cutoff.
// blockIdx.y picks the level, and a thread takes one sample.
// Floor: 2^(D-1) sectors of L2 per sample and level, since two corners that differ only in x mostly
// share one.
template <int D, int F, class T>
__global__ void interpolate_from_memory(const __grid_constant__ JobList<GridLevel> levels,
                                        const float* positions, const T* __restrict__ table,
                                        const Features out, const TunedOptions options) {
  const GridLevel level = levels.jobs[blockIdx.y];
  const int64_t row = gpu::first_index();
  if (row >= out.rows) return;
  GridCell<D> cell = Position<D>(positions, row).cell(level, false);
  T* const own_out = out.column<T>(level.column) + 2 * row;
  if (options.is_smooth || options.limit.fractions) [[unlikely]] {
    if (!options.cutoff(row).reads(level.column / F)) return store<F>({}, own_out, out.pitch);
    if (options.is_smooth) cell = smoothed(cell);
  }
  store(interpolate<F>(level, cell, table + level.offset * F), own_out, out.pitch);
}

// The same sum, for levels that fit in shared memory. A block copies level blockIdx.y there, then
// its threads stride over slice blockIdx.x of the samples.
// Floor: 2^D scattered loads from shared memory per sample and level.
template <int D, int F, class T>
__global__ void __launch_bounds__(on_chip_threads, 1)
    interpolate_on_chip(const __grid_constant__ JobList<GridLevel> levels, const float* positions,
                        const T* table, const Features out, int64_t rows_per_slice,
                        const TunedOptions options) {
  extern __shared__ uint4 staged[];
  const GridLevel level = levels.jobs[blockIdx.y];
  const RowSlice slice(out.rows, rows_per_slice, blockIdx.x);
  T* slice_out = out.column<T>(level.column) + 2 * slice.begin;
  if (!options.batch_cutoff().reads(level.column / F)) {
#pragma unroll 1
    for (int i = threadIdx.x; i < slice.rows; i += on_chip_threads)
      store<F>({}, slice_out + 2 * i, out.pitch);
    return;
  }

  const auto* source = reinterpret_cast<const uint4*>(table + level.offset * F);
  for_each_loaded<4>(
      level.size * F * sizeof(T) / sizeof(uint4), [&](int i) { return __ldg(source + i); },
      [&](int i, uint4 value) { staged[i] = value; });
  __syncthreads();

  const auto position_of = [&](int i) { return Position<D>(positions + slice.begin * D, i); };
  const auto sums_at = [&](const Position<D>& position, bool is_smooth) {
    return interpolate<F>(level, position.cell(level, is_smooth),
                          reinterpret_cast<const T*>(staged));
  };
  // The unrolled loop has no options. The next takes what it leaves, and loads one row ahead.
  int i = threadIdx.x;
  if (!options.is_smooth && !options.limits_each_row()) {
    i = for_most_loaded<4>(slice.rows, position_of, [&](int row, const Position<D>& position) {
      store(sums_at(position, false), slice_out + 2 * row, out.pitch);
    });
  }
  if (i >= slice.rows) return;
  Position<D> next = position_of(i);
#pragma unroll 1
  for (; i < slice.rows; i += on_chip_threads) {
    const Position<D> position = next;
    next = position_of(lesser(i + on_chip_threads, slice.rows - 1));
    const bool is_read =
        !options.limits_each_row() || options.cutoff(slice.begin + i).reads(level.column / F);
    const Pack<float, F> sums = sums_at(position, options.is_smooth);
    store(is_read ? sums : Pack<float, F>{}, slice_out + 2 * i, out.pitch);
  }
}

}  // namespace

void run(const GridForward& op, Gpu gpu) {
  if (!op.is_tuned()) return run_general(op, gpu);
  const Features& out = op.samples.features;
  const int64_t entry_bytes = op.rules.n_features * op.table.value_bytes();
  std::vector<GridLevel> on_chip, in_memory;
  int64_t shared_bytes = 0;
  for (const GridLevel& level : op.levels) {
    const int64_t bytes = level.size * entry_bytes;
    const int64_t address = reinterpret_cast<int64_t>(op.table.data) + level.offset * entry_bytes;
    const bool fits = bytes <= gpu.properties.shared_memory_per_block &&
                      (bytes | address) % sizeof(uint4) == 0 && out.rows >= min_rows_on_chip &&
                      op.rules.n_dims <= max_dims_on_chip;
    (fits ? on_chip : in_memory).push_back(level);
    if (fits) shared_bytes = greater(shared_bytes, bytes);
  }

  with_grid_types(op, op.table.dtype, [&]<class T>(auto dims, auto features, T) {
    constexpr int D = dims, F = features;
    const T* table = static_cast<const T*>(op.table.data);
    if constexpr (D <= max_dims_on_chip) {
      for_each_list(on_chip, [&](const JobList<GridLevel>& levels) {
        const int64_t rows_per_slice = RowSlice::size(out.rows, levels.count, gpu);
        const dim3 blocks(divide_up(out.rows, rows_per_slice), levels.count);
        gpu::launch_kernel(interpolate_on_chip<D, F, T>, {blocks, on_chip_threads, shared_bytes},
                           gpu, levels, op.samples.inputs, table, out, rows_per_slice,
                           op.tuned_options());
      });
    }
    for_each_list(in_memory, [&](const JobList<GridLevel>& levels) {
      const dim3 blocks(divide_up(out.rows, gpu::default_block_size), levels.count);
      gpu::launch_kernel(interpolate_from_memory<D, F, T>, {blocks}, gpu, levels, op.samples.inputs,
                         table, out, op.tuned_options());
    });
  });
}

}  // namespace pixvox::fields
