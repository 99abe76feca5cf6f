// Chooses how a table's gradient is summed: in shared memory or by atomics in L2, and in
// deterministic mode in 64-bit fixed point. A contribution is one sample's term for one entry.
#include <bit>

#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

// Deterministic mode takes levels in groups of up to this many parameters, whose sums fit in L2.
constexpr int64_t params_at_once = 1 << 21;
constexpr int64_t header_bytes = 256;

// Below this many rows, clearing and flushing shared memory costs more than it saves.
constexpr int64_t min_rows_on_chip = 1 << 14;
// On chip, each feature of each part of a level is another pass over all samples. Beyond this many
// passes for one level, atomics in L2 are faster: on an H200, allowing 20 made the volume
// workload's step 70% slower.
constexpr int max_passes = 8;
// This many passes on chip take no longer than one level takes in L2, running concurrently.
constexpr int passes_per_level = 2;

constexpr int rows_per_thread = 8;
constexpr int sums_per_thread = 4;

// largest = max(largest, |dL/d feature|) over all finite values, which bounds every contribution.
// In a second-order pass the bound is |gradient| * steepest * sum |direction| + |gradient's slope|,
// where `steepest` bounds the derivative of a blend weight.
// blockIdx.y picks a pair of stored columns, and a thread takes 8 rows.
// Floor: one read of the gradient.
template <class T>
__global__ void bound_contributions(const Samples samples, int width, float steepest,
                                    float* largest) {
  const Features& gradient = samples.features;
  const int first_column = 2 * static_cast<int>(blockIdx.y) - gradient.first_column % 2;
  const int64_t first_row = int64_t{blockIdx.x} * blockDim.x * rows_per_thread + threadIdx.x;
  const auto row_of = [&](int i) {
    return lesser<int64_t>(first_row + i * blockDim.x, gradient.rows - 1);
  };
  Pack<T, 2> pairs[rows_per_thread];
  float factors[rows_per_thread];
#pragma unroll
  for (int i = 0; i < rows_per_thread; ++i) {
    pairs[i] = pack_at<2>(gradient.column<T>(first_column) + 2 * row_of(i));
    factors[i] = gradient.scale(row_of(i));
  }
  float bound = 0;
#pragma unroll
  for (int i = 0; i < rows_per_thread; ++i) {
    float motion = 0;
    for (int d = 0; samples.direction && d < samples.n_dims; ++d)
      motion += steepest * fabsf(samples.direction[row_of(i) * samples.n_dims + d]);
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      if (first_column + column < 0 || first_column + column >= width) continue;
      float contribution = fabsf(convert<float>(pairs[i][column]) * factors[i]);
      if (samples.direction)
        contribution =
            contribution * motion + fabsf(samples.slopes.get(row_of(i), first_column + column));
      if (isfinite(contribution)) bound = fmaxf(bound, contribution);
    }
  }
  bound = gpu::warp_max_magnitude(bound);
  if (gpu::lane() == 0 && bound > *largest)
    atomicMax(reinterpret_cast<unsigned*>(largest), bits_of(bound));
}

// gradient[i] += fixed[i] * unit, then fixed[i] = 0. A thread takes 4 values, a block's width
// apart.
// Floor: one read of the fixed-point sums.
__global__ void collect_sums(const GradientSink sink, int64_t count) {
  const float unit = 1 / sink.per_unit();
  const int64_t first = int64_t{blockIdx.x} * blockDim.x * sums_per_thread + threadIdx.x;
  float* gradient = sink.gradient + sink.first_param;
  long long sums[sums_per_thread];
  float before[sums_per_thread];
#pragma unroll
  for (int i = 0; i < sums_per_thread; ++i)
    sums[i] = first + i * blockDim.x < count ? sink.fixed[first + i * blockDim.x] : 0;
#pragma unroll
  for (int i = 0; i < sums_per_thread; ++i)
    before[i] = sums[i] ? gradient[first + i * blockDim.x] : 0;
#pragma unroll
  for (int i = 0; i < sums_per_thread; ++i) {
    if (!sums[i]) continue;
    gradient[first + i * blockDim.x] = before[i] + sums[i] * unit;
    sink.fixed[first + i * blockDim.x] = 0;
  }
}

// Calls visit(levels, their number of parameters) for each group of consecutive levels.
template <class Visit>
void for_each_group(const GridPass& op, Visit&& visit) {
  for (size_t first = 0, end = 0; first < op.levels.size(); first = end) {
    int64_t count = 0;
    const auto size_of = [&](size_t level) {
      return int64_t{op.levels[level].size} * op.rules.n_features;
    };
    while (end < op.levels.size() && (end == first || count + size_of(end) <= params_at_once))
      count += size_of(end++);
    visit(op.levels.subspan(first, end - first), count);
  }
}

// How many of the first levels are summed in shared memory. If that kernel runs concurrently with
// the one that uses L2, a level that needs several parts is included only while the L2 kernel would
// still finish last.
size_t levels_on_chip(const GridPass& op, bool runs_concurrently, Gpu gpu) {
  if (op.samples.features.rows < min_rows_on_chip) return 0;
  size_t count = 0, passes = 0;
  for (; count < op.levels.size(); ++count) {
    const int64_t parts = parts_on_chip(op.levels[count], gpu), own = parts * op.rules.n_features;
    passes += own;
    const bool is_hidden = passes <= passes_per_level * (op.levels.size() - count - 1);
    if (parts > 1 && (own > max_passes || (runs_concurrently && !is_hidden))) break;
  }
  return count;
}

// One kernel is bound by instructions and the other by L2, so they overlap well.
void scatter(const GridBackward& op, const GridPass& pass, const GradientSink& sink, Gpu gpu) {
  if (!op.is_tuned()) return scatter_general(pass, sink, gpu);
  const size_t on_chip = levels_on_chip(pass, !sink.fixed, gpu);
  const bool overlaps = op.overlaps_previous && !sink.fixed;
  scatter_on_chip({pass, pass.levels.first(on_chip)}, sink, overlaps,
                  !sink.fixed && on_chip < pass.levels.size(), gpu);
  const GridPass rest{pass, pass.levels.subspan(on_chip)};
  if (sink.fixed) return scatter_general(rest, sink, gpu);
  scatter_in_l2(rest, sink.gradient, overlaps || on_chip, gpu);
}

}  // namespace

int64_t scratch_bytes(const GridBackward& op, Gpu) {
  if (!op.deterministic) return 0;
  int64_t most = 0;
  for_each_group(op, [&](auto, int64_t count) { most = greater(most, count); });
  return header_bytes + most * sizeof(int64_t);
}

void run(const GridBackward& op, Gpu gpu) {
  if (!op.deterministic) return scatter(op, op, {op.table_gradient}, gpu);

  const int64_t rows = op.samples.features.rows;
  float* largest = static_cast<float*>(op.scratch);
  gpu::check(cudaMemsetAsync(op.scratch, 0, scratch_bytes(op, gpu), gpu.stream), "clear memory");
  const Features& gradient = op.samples.features;
  const int width = op.rules.n_levels * op.rules.n_features;
  const float finest = greater(std::abs(op.levels.front().scale), std::abs(op.levels.back().scale));
  const dim3 blocks(divide_up(rows, rows_per_thread * gpu::default_block_size),
                    divide_up(width + gradient.first_column % 2, 2));
  const float steepest = 1.5f * finest;  // Smoothstep's greatest slope is 1.5
  if (op.samples.second_direction) {
    bound_third_order(op, steepest, largest, gpu);
  } else {
    gpu::launch_kernel(gradient.values.dtype == DType::f16 ? bound_contributions<__half>
                                                           : bound_contributions<float>,
                       {blocks}, gpu, op.samples, width, steepest, largest);
  }
  // A sample's contributions add up to at most twice its bound.
  GradientSink sink{
      op.table_gradient,
      reinterpret_cast<unsigned long long*>(static_cast<char*>(op.scratch) + header_bytes), 0,
      largest, 61 - static_cast<int>(std::bit_width<uint64_t>(rows))};
  for_each_group(op, [&](std::span<const GridLevel> levels, int64_t count) {
    sink.first_param = levels.front().offset * op.rules.n_features;
    scatter(op, {op, levels}, sink, gpu);
    gpu::launch_kernel(collect_sums,
                       {dim3(divide_up(count, sums_per_thread * gpu::default_block_size))}, gpu,
                       sink, count);
  });
}

}  // namespace pixvox::fields
