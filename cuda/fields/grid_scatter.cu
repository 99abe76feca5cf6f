#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

// Below this many rows, clearing and flushing shared memory costs more than it saves.
constexpr int64_t least_rows_on_chip = 1 << 14;
// Each feature of each part of a level reads every sample again. Beyond this many such passes,
// atomics in L2 are faster: on an H200, allowing 20 made the volume workload's step 70% slower.
constexpr int most_passes = 8;
constexpr int reduction_bytes = gpu::warp_size * sizeof(float);

// Two lanes take a sample of level blockIdx.y, one for each x-corner: those entries are mostly
// neighbours, and L2 adds to both in one operation.
// Floor: 2^(D-1) atomic operations in L2 a sample.
template <int D, int F, class T>
__global__ void scatter_to_memory(const __grid_constant__ JobList<GridLevel> levels,
                                  const float* positions, const Features gradient,
                                  float* table_gradient) {
  gpu::end_after_previous();
  const GridLevel level = levels.jobs[blockIdx.y];
  const int64_t row = gpu::first_index() / 2;
  if (row >= gradient.rows) return;
  const int side = threadIdx.x % 2;
  const GridCell<D> cell = Position<D>(positions, row).cell(level);
  const float scale = gradient.scale(row);
  float values[F];
  constexpr int together = lesser(F, 2);
#pragma unroll
  for (int f = 0; f < F; f += together) {
    const auto stored = pack_at<together>(gradient.column<T>(level.column + f) + 2 * row);
#pragma unroll
    for (int i = 0; i < together; ++i) values[f + i] = scale * convert<float>(stored[i]);
  }

  uint32_t entries[cell.n_corners / 2];
  cell.entries(level, entries, side);
#pragma unroll
  for (int i = 0; i < cell.n_corners / 2; ++i) {
    const float weight = cell.weight(side | 2 * i);
    float shares[F];
#pragma unroll
    for (int f = 0; f < F; ++f) shares[f] = weight * values[f];
    gpu::atomic_add(table_gradient + (level.offset + entries[i]) * F, shares);
  }
}

// A run of a level's entries, one feature of which fits in shared memory.
struct LevelPart {
  GridLevel level;
  uint32_t first;
  uint32_t count;
};

// Shared memory adds integers five times as fast as floats. The unit comes from the sum of the
// gradient's magnitudes, which no entry can exceed. A value too small for that unit to resolve,
// or too large to convert quickly, is not `in_range`; neither are infinity and NaN.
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
  __device__ static int share(float units, float weight) {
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

// Rare, so it stays out of the unrolled loop that calls it.
template <int D>
__device__ __noinline__ void scatter_directly(const LevelPart& part, Position<D> position,
                                              float value, const GradientSink& sink,
                                              int64_t first_param, int n_features) {
  const GridCell<D> cell = position.cell(part.level);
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
        scales_(gradient.slab_scales ? gradient.slab_scales + slice.begin / Features::slab_rows
                                     : nullptr),
        rows_(slice.rows) {}

  __device__ float operator[](int row) const {
    return convert<float>(pairs_[2 * row + side_]) * scale(row);
  }

  // This thread's share of the sum of magnitudes.
  __device__ float magnitude() const {
    constexpr int run = sizeof(uint4) / (2 * sizeof(T));
    struct Run {
      uint4 bits;
      float scale;
    };
    // Both columns of the pair are summed: picking one would index registers at run time.
    float totals[2] = {};
    for_each_loaded<8>(
        rows_ / run,
        [&](int i) {
          return Run{__ldg(reinterpret_cast<const uint4*>(pairs_) + i), scale(run * i)};
        },
        [&](int, const Run& loaded) {
          const T* values = reinterpret_cast<const T*>(&loaded.bits);
#pragma unroll
          for (int j = 0; j < 2 * run; ++j)
            totals[j % 2] += loaded.scale * fabsf(convert<float>(values[j]));
        });
    const float total = side_ ? totals[1] : totals[0];
    const int leftover = rows_ / run * run + threadIdx.x;
    return leftover < rows_ ? total + fabsf((*this)[leftover]) : total;
  }

 private:
  __device__ float scale(unsigned row) const {
    return scales_ ? scales_[row / Features::slab_rows] : 1;
  }

  int side_;
  const T* pairs_;
  const float* scales_;
  int rows_;
};

// A block sums one feature of part blockIdx.y over a slice of the samples in shared memory, then
// adds the result to the table. The few samples out of the fixed point's range go there directly.
// Floor: 2^D integer atomics in shared memory a sample and feature.
template <int D, class T>
__global__ void __launch_bounds__(on_chip_threads)
    scatter_on_chip(const __grid_constant__ JobList<LevelPart> parts, int n_features,
                    const float* positions, const Features gradient,
                    const __grid_constant__ GradientSink sink, int64_t rows_per_slice) {
  gpu::let_next_start();
  extern __shared__ float reduction[];
  int* sums = reinterpret_cast<int*>(reduction + gpu::warp_size);
  const LevelPart part = parts.jobs[blockIdx.y];
  const int feature = blockIdx.x % n_features;
  const RowSlice slice(gradient.rows, rows_per_slice, blockIdx.x / n_features);
  const float* slice_positions = positions + slice.begin * D;
  const SliceColumn<T> values(gradient, part.level.column + feature, slice);
  const int64_t first_param = (part.level.offset + part.first) * n_features + feature;

  for (uint32_t i = threadIdx.x; i < part.count; i += on_chip_threads) sums[i] = 0;
  const FixedPoint fixed(gpu::block_sum(values.magnitude(), reduction), slice.rows);

  struct Sample {
    Position<D> position;
    float value;
  };
  uint32_t sums_address = __cvta_generic_to_shared(sums);
  // Hides that this is a constant, which the compiler would work out again for every sample.
  asm("" : "+r"(sums_address));
  const auto scatter = [&](bool is_whole) {
    for_each_loaded<4>(
        slice.rows, [&](int i) { return Sample{{slice_positions, i}, values[i]}; },
        [&](int, const Sample& sample) {
          const GridCell<D> cell = sample.position.cell(part.level);
          // The last term is NaN if the position is not finite, and 0 otherwise.
          const float units = fixed.in_units(sample.value) + 0 * cell.weight(0);
          if (!fixed.in_range(units)) {
            if (sample.value == 0) return;
            return scatter_directly(parts.jobs[blockIdx.y], sample.position, sample.value, sink,
                                    first_param, n_features);
          }
          uint32_t entries[cell.n_corners];
          cell.entries(part.level, entries);
#pragma unroll
          for (int corner = 0; corner < cell.n_corners; ++corner) {
            const uint32_t i = entries[corner] - (is_whole ? 0 : part.first);
            add_if(is_whole || i < part.count, sums_address + i * sizeof(int),
                   fixed.share(units, cell.weight(corner)));
          }
        });
  };
  // The loop is bound by its instruction count, so whole levels get a copy without the range test.
  part.count == part.level.size ? scatter(true) : scatter(false);
  __syncthreads();

  const float unit = fixed.unit(), per_unit = sink.per_unit();
  for_each_loaded<4>(
      part.count, [&](int i) { return sums[i]; },
      [&](int i, int sum) {
        if (sum) sink.add(first_param + i * n_features, sum * unit, per_unit);
      });
}

}  // namespace

void scatter_tuned(const GridPass& op, const GradientSink& sink, Gpu gpu) {
  const Features& gradient = op.samples.features;
  const int64_t rows = gradient.rows;
  const int n_features = op.rules.n_features;
  const int64_t capacity = (gpu.properties.shared_memory_per_block - reduction_bytes) / sizeof(int);
  std::vector<LevelPart> on_chip;
  std::vector<GridLevel> in_memory;
  uint32_t largest_part = 0;
  for (const GridLevel& level : op.levels) {
    const int64_t parts = divide_up(level.size, capacity);
    if (rows < least_rows_on_chip || (parts > 1 && parts * n_features > most_passes)) {
      in_memory.push_back(level);
      continue;
    }
    const uint32_t count = divide_up(level.size, parts);
    for (uint32_t first = 0; first < level.size; first += count) {
      on_chip.push_back({level, first, lesser(count, level.size - first)});
    }
    largest_part = greater(largest_part, count);
  }

  const auto launch_all = [&]<int D, int F, class T>() {
    for_each_list(on_chip, [&](const JobList<LevelPart>& parts) {
      const int64_t rows_per_slice = RowSlice::size(rows, parts.count * F, gpu);
      const dim3 blocks(divide_up(rows, rows_per_slice) * F, parts.count);
      const int64_t shared_bytes = reduction_bytes + largest_part * sizeof(int);
      gpu::launch_kernel(scatter_on_chip<D, T>, {blocks, on_chip_threads, shared_bytes}, gpu, parts,
                         F, op.samples.inputs, gradient, sink, rows_per_slice);
    });
    if (sink.fixed) return scatter_general({op, in_memory}, sink, gpu);
    // One kernel is bound by instructions and the other by L2, so they overlap well.
    bool follows_on_chip = !on_chip.empty();
    for_each_list(in_memory, [&](const JobList<GridLevel>& levels) {
      const dim3 blocks(divide_up(2 * rows, gpu::default_block_size), levels.count);
      const auto kernel = scatter_to_memory<D, F, T>;
      if (std::exchange(follows_on_chip, false)) {
        gpu::launch_alongside(kernel, {blocks}, gpu, levels, op.samples.inputs, gradient,
                              sink.gradient);
      } else {
        gpu::launch_kernel(kernel, {blocks}, gpu, levels, op.samples.inputs, gradient,
                           sink.gradient);
      }
    });
  };
  op.with_tuned_shape([&](auto dims, auto features) {
    gradient.values.dtype == DType::f16
        ? launch_all.template operator()<dims.value, features.value, __half>()
        : launch_all.template operator()<dims.value, features.value, float>();
  });
}

}  // namespace pixvox::fields
