// Chooses how a table's gradient is summed.
#include <bit>

#include "../core/reduce.cuh"
#include "grid_scatter.cuh"

namespace pixvox::fields {
namespace {

// Levels are summed in fixed point this many parameters at a time, which L2 can hold.
constexpr int64_t params_at_once = 1 << 21;
constexpr int64_t header_bytes = 256;

// Raises `largest` to a bound on every finite share of level blockIdx.y.
// Floor: one read of the gradient.
__global__ void bound_shares(const __grid_constant__ JobList<GridLevel> levels, const GridView grid,
                             float* largest) {
  const GridLevel level = levels.jobs[blockIdx.y];
  const Samples& samples = grid.samples;
  float bound = 0;
#pragma unroll 4
  for (int64_t row = gpu::first_index(); row < samples.features.rows; row += gpu::index_stride()) {
    // No blend weight is steeper than 1.5.
    float motion = 0;
    for (int d = 0; samples.direction && d < samples.n_dims; ++d)
      motion += 1.5f * fabsf(level.scale * samples.direction[row * samples.n_dims + d]);
    for (int column = level.column; column < level.column + grid.rules.n_features; ++column) {
      float share = fabsf(samples.feature<float>(row, column));
      if (samples.direction) share = share * motion + fabsf(samples.slopes.get(row, column));
      if (isfinite(share)) bound = fmaxf(bound, share);
    }
  }
  bound = gpu::warp_max_magnitude(bound);
  if (gpu::lane() == 0 && bound > *largest)
    atomicMax(reinterpret_cast<unsigned*>(largest), bits_of(bound));
}

// Adds the fixed-point sums to the gradient, and clears them.
__global__ void collect_sums(const GradientSink sink, int64_t count) {
  const float unit = 1 / sink.per_unit();
  constexpr int in_flight = 4;
  const int64_t first = int64_t{blockIdx.x} * blockDim.x * in_flight + threadIdx.x;
  float* gradient = sink.gradient + sink.first_param;
  long long sums[in_flight];
  float before[in_flight];
#pragma unroll
  for (int i = 0; i < in_flight; ++i)
    sums[i] = first + i * blockDim.x < count ? sink.fixed[first + i * blockDim.x] : 0;
#pragma unroll
  for (int i = 0; i < in_flight; ++i) before[i] = sums[i] ? gradient[first + i * blockDim.x] : 0;
#pragma unroll
  for (int i = 0; i < in_flight; ++i) {
    if (!sums[i]) continue;
    gradient[first + i * blockDim.x] = before[i] + sums[i] * unit;
    sink.fixed[first + i * blockDim.x] = 0;
  }
}

// visit(levels, their number of parameters)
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

}  // namespace

int64_t scratch_bytes(const GridBackward& op, Gpu) {
  if (!op.deterministic) return 0;
  int64_t most = 0;
  for_each_group(op, [&](auto, int64_t count) { most = greater(most, count); });
  return header_bytes + most * sizeof(int64_t);
}

void run(const GridBackward& op, Gpu gpu) {
  const auto scatter = op.is_tuned() ? scatter_tuned : scatter_general;
  if (!op.deterministic) return scatter(op, {op.table_gradient}, gpu);

  const int64_t rows = op.samples.features.rows;
  float* largest = static_cast<float*>(op.scratch);
  gpu::check(cudaMemsetAsync(op.scratch, 0, scratch_bytes(op, gpu), gpu.stream), "clear memory");
  for_each_list(op.levels, [&](const JobList<GridLevel>& levels) {
    gpu::launch_kernel(bound_shares, {dim3(gpu::blocks_for(divide_up(rows, 16)), levels.count)},
                       gpu, levels, GridView(op), largest);
  });
  // A sample's shares add up to at most twice its bound.
  GradientSink sink{
      op.table_gradient,
      reinterpret_cast<unsigned long long*>(static_cast<char*>(op.scratch) + header_bytes), 0,
      largest, 61 - static_cast<int>(std::bit_width<uint64_t>(rows))};
  for_each_group(op, [&](std::span<const GridLevel> levels, int64_t count) {
    sink.first_param = levels.front().offset * op.rules.n_features;
    scatter({op, levels}, sink, gpu);
    gpu::launch_kernel(collect_sums, {dim3(divide_up(count, 4 * gpu::default_block_size))}, gpu,
                       sink, count);
  });
}

}  // namespace pixvox::fields
