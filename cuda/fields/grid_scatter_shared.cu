// Sums the gradient of small levels in shared memory.
#include <utility>

#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

constexpr int reduction_bytes = gpu::warp_size * sizeof(float);

// A range of a level's entries, small enough that one feature of each fits in shared memory.
struct LevelPart {
  GridLevel level;
  uint32_t first;
  uint32_t count;
};

// Integer atomics in shared memory are five times as fast as float ones, so sums are in 32-bit
// fixed point. The unit is derived from the sum of the gradient's magnitudes, which no entry's sum
// can exceed. A value too small for that unit to resolve, or too large for `contribution` to round,
// is not `in_range`; neither are infinity and NaN.
class FixedPoint {
 public:
  __device__ FixedPoint(float total_magnitude, int count)
      : per_unit_(lesser(0x1p30f, 0x1p16f * count) / total_magnitude) {}

  __device__ float in_units(float value) const { return value * per_unit_; }
  __device__ float unit() const { return 1 / per_unit_; }
  __device__ static bool in_range(float units) {
    return fabsf(units) >= 32 && fabsf(units) < 0x1p22f;
  }
  // Adding 1.5 * 2^23 leaves the rounded integer in the low bits, at full arithmetic rate.
  __device__ static int contribution(float units, float weight) {
    return __float_as_int(fmaf(units, weight, 0x1.8p23f)) - __float_as_int(0x1.8p23f);
  }

 private:
  float per_unit_;
};

// Predicated by hand: the compiler would branch around each atomic.
__device__ void add_if(bool condition, uint32_t shared_address, int value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p red.shared.add.s32 [%1], %2; }" ::"r"(
                   uint32_t{condition}),
               "r"(shared_address), "r"(value));
}

// Adds one sample straight to global memory. This is rare, so it is kept out of the unrolled loop
// that calls it.
template <int D>
__device__ __noinline__ void scatter_directly(const LevelPart& part, Position<D> position,
                                              bool is_smooth, float value, const GradientSink& sink,
                                              int64_t first_param, int n_features) {
  const GridCell<D> cell = position.cell(part.level, is_smooth);
  uint32_t entries[cell.n_corners];
  cell.entries(part.level, entries);
#pragma unroll
  for (int corner = 0; corner < cell.n_corners; ++corner) {
    const uint32_t i = entries[corner] - part.first;
    if (i < part.count)
      sink.add(first_param + i * n_features, value * cell.weight(corner), sink.per_unit());
  }
}

// One column of the gradient, from a slice's first row on.
template <class T>
class SliceColumn {
 public:
  __device__ SliceColumn(const Features& gradient, int column, const RowSlice& slice)
      : side_((gradient.first_column + column) & 1),
        pairs_(gradient.column<T>(column - side_) + 2 * slice.begin),
        scales_(gradient.warp_tile_scales
                    ? gradient.warp_tile_scales + slice.begin / Features::warp_tile_rows
                    : nullptr),
        rows_(slice.rows) {}

  __device__ float operator[](int row) const {
    return convert<float>(pairs_[2 * row + side_]) * scale(row);
  }

  // Rows beyond the slice read as zero.
  __device__ Pack<float, consecutive_rows> load_consecutive(int first) const {
    const Pack<T, 2 * consecutive_rows> pairs = pack_at<2 * consecutive_rows>(pairs_ + 2 * first);
    const float factor = scale(first);
    Pack<float, consecutive_rows> values;
#pragma unroll
    for (int j = 0; j < consecutive_rows; ++j) {
      const float value = convert<float>(side_ ? pairs[2 * j + 1] : pairs[2 * j]);
      values[j] = first + j < rows_ ? value * factor : 0;
    }
    return values;
  }

  // This thread's partial sum of the column's magnitudes.
  template <int Threads>
  __device__ float magnitude() const {
    constexpr int rows_per_load = sizeof(uint4) / (2 * sizeof(T));
    struct Loaded {
      uint4 bits;
      float scale;
    };
    // Both columns of the pair are summed: picking one would index registers at run time.
    float totals[2] = {};
    for_each_loaded<8, Threads>(
        rows_ / rows_per_load,
        [&](int i) {
          return Loaded{__ldg(reinterpret_cast<const uint4*>(pairs_) + i),
                        scale(rows_per_load * i)};
        },
        [&](int, const Loaded& loaded) {
          const T* values = reinterpret_cast<const T*>(&loaded.bits);
#pragma unroll
          for (int j = 0; j < 2 * rows_per_load; ++j)
            totals[j % 2] += loaded.scale * fabsf(convert<float>(values[j]));
        });
    const float total = side_ ? totals[1] : totals[0];
    const int leftover = rows_ / rows_per_load * rows_per_load + threadIdx.x;
    return leftover < rows_ ? total + fabsf((*this)[leftover]) : total;
  }

  // The same over the rows for which counts(row) holds.
  template <int Threads, class Counts>
  __device__ float magnitude_where(Counts&& counts) const {
    float total = 0;
    for_each_loaded<4, Threads>(
        rows_, [&](int row) { return select(counts(row), fabsf((*this)[row]), 0.f); },
        [&](int, float value) { total += value; });
    return total;
  }

 private:
  __device__ float scale(unsigned row) const {
    return scales_ ? scales_[row / Features::warp_tile_rows] : 1;
  }

  int side_;
  const T* pairs_;
  const float* scales_;
  int rows_;
};

// gradient[index(corner), f] += weight(corner) * dL/d features[sample, level, f].
// blockIdx.y picks a part of a level, and blockIdx.x a feature and a slice of the samples. A thread
// takes four consecutive samples at a time. The block sums in shared memory in fixed point, then
// adds its partial sums to global memory. The few samples outside the fixed point's range go there
// directly.
// Floor: 2^D integer atomics in shared memory per sample, level and feature.
template <int D, class T, int Threads>
__global__ void __launch_bounds__(Threads, on_chip_threads / Threads)
    sum_parts(const __grid_constant__ JobList<LevelPart> parts, int n_features,
              const float* positions, const Features gradient,
              const __grid_constant__ GradientSink sink, int64_t rows_per_slice,
              const TunedOptions options) {
  gpu::let_next_start();
  extern __shared__ float reduction[];
  int* sums = reinterpret_cast<int*>(reduction + gpu::warp_size);
  const LevelPart part = parts.jobs[blockIdx.y];
  // n_features is a power of two.
  const int level_index = part.level.column >> (__ffs(n_features) - 1);
  if (!options.batch_cutoff().trains(level_index)) return gpu::end_after_previous();
  const int feature = blockIdx.x % n_features;
  const RowSlice slice(gradient.rows, rows_per_slice, blockIdx.x / n_features);
  const float* slice_positions = positions + slice.begin * D;
  const SliceColumn<T> values(gradient, part.level.column + feature, slice);
  const int64_t first_param = (part.level.offset + part.first) * n_features + feature;

  for (uint32_t i = threadIdx.x; i < part.count; i += Threads) sums[i] = 0;
  const auto trains = [&](int row) {
    return options.cutoff(slice.begin + row).trains(level_index);
  };
  const float magnitude = options.limits_each_row()
                              ? values.template magnitude_where<Threads>(trains)
                              : values.template magnitude<Threads>();
  const FixedPoint fixed(gpu::block_sum(magnitude, reduction), slice.rows);

  uint32_t sums_address = __cvta_generic_to_shared(sums);
  // Hides that the address is a constant, which the compiler would recompute for every sample.
  asm("" : "+r"(sums_address));
  const auto scatter_one = [&](bool is_whole, bool is_smooth, const Position<D>& position,
                               float value) {
    const GridCell<D> cell = position.cell(part.level, is_smooth);
    // The last term is NaN if the position is not finite, and 0 otherwise.
    const float units = fixed.in_units(value) + 0 * cell.weight(0);
    if (!fixed.in_range(units)) {
      if (value == 0) return;
      return scatter_directly(parts.jobs[blockIdx.y], position, is_smooth, value, sink, first_param,
                              n_features);
    }
    uint32_t entries[cell.n_corners];
    cell.entries(part.level, entries);
#pragma unroll
    for (int corner = 0; corner < cell.n_corners; ++corner) {
      const uint32_t i = entries[corner] - (is_whole ? 0 : part.first);
      add_if(is_whole || i < part.count, sums_address + i * sizeof(int),
             fixed.contribution(units, cell.weight(corner)));
    }
  };
  const auto scatter = [&](bool is_whole, bool has_options) {
#pragma unroll 1
    for (int first = threadIdx.x * consecutive_rows; first < slice.rows;
         first += Threads * consecutive_rows) {
      const ThreadPositions<D> own_positions(slice_positions, first, slice.rows);
      const Pack<float, consecutive_rows> upstream = values.load_consecutive(first);
      const unsigned rows = has_options ? training_rows(options, level_index, slice.begin + first,
                                                        slice.begin + slice.rows)
                                        : ~0u;
#pragma unroll
      for (int j = 0; j < consecutive_rows; ++j) {
        scatter_one(is_whole, has_options && options.is_smooth, own_positions.rows[j],
                    rows >> j & 1 ? upstream[j] : 0);
      }
    }
  };
  // The loop is bound by its instruction count, so the usual grids get copies without the options,
  // and their whole levels one without the range test.
  if (D > 3 || options.is_smooth || options.limits_each_row()) {
    scatter(false, true);
  } else {
    part.count == part.level.size ? scatter(true, false) : scatter(false, false);
  }
  __syncthreads();

  const float unit = fixed.unit(), per_unit = sink.per_unit();
  for_each_loaded<4, Threads>(
      part.count, [&](int i) { return sums[i]; },
      [&](int i, int sum) {
        if (sum) sink.add(first_param + i * n_features, sum * unit, per_unit);
      });
  gpu::end_after_previous();
}

}  // namespace

int64_t parts_on_chip(const GridLevel& level, Gpu gpu) {
  return divide_up(level.size,
                   (gpu.properties.shared_memory_per_block - reduction_bytes) / sizeof(int));
}

void scatter_on_chip(const GridPass& op, const GradientSink& sink, bool overlaps, bool leaves_room,
                     Gpu gpu) {
  std::vector<LevelPart> all_parts;
  uint32_t largest_part = 0;
  for (const GridLevel& level : op.levels) {
    const uint32_t count = divide_up(level.size, parts_on_chip(level, gpu));
    for (uint32_t first = 0; first < level.size; first += count)
      all_parts.push_back({level, first, lesser(count, level.size - first)});
    largest_part = greater(largest_part, count);
  }
  const Features& gradient = op.samples.features;
  const int n_features = op.rules.n_features;
  with_scatter_types(op, [&]<class T>(auto dims, auto, T) {
    for_each_list(all_parts, [&](const JobList<LevelPart>& parts) {
      const int64_t rows_per_slice = RowSlice::size(gradient.rows, parts.count * n_features, gpu);
      const dim3 blocks(divide_up(gradient.rows, rows_per_slice) * n_features, parts.count);
      const int64_t shared_bytes = reduction_bytes + largest_part * sizeof(int);
      gpu::launch_alongside(std::exchange(overlaps, false),
                            leaves_room ? sum_parts<dims.value, T, on_chip_threads / 2>
                                        : sum_parts<dims.value, T, on_chip_threads>,
                            {blocks, on_chip_threads >> leaves_room, shared_bytes}, gpu, parts,
                            n_features, op.samples.inputs, gradient, sink, rows_per_slice,
                            op.tuned_options());
    });
  });
}

}  // namespace pixvox::fields
