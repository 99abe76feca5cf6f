// Persistent kernels in which a warp follows one ray at a time, and evaluates the field at 16 of
// its steps together. Warps take their next rays from a counter, since rays differ greatly in
// length.
#include "../core/reduce.cuh"
#include "network.cuh"
#include "pixvox/radiance/occupancy.h"

namespace pixvox::radiance {
namespace {

constexpr int threads = 128, warps = threads / gpu::warp_size;
constexpr int blocks_per_multiprocessor = 4;

// Row r's point and results belong to lane r.
class Shader {
 public:
  static constexpr int tile = tile_size;

  int32_t* const queue;
  // Only for a batch.
  int32_t* n_reserved = nullptr;
  uint4* features = nullptr;

  __device__ Shader(const FieldView& field, const fields::GridLevel* levels, SharedWeights weights,
                    int32_t* own_queue)
      : queue(own_queue),
        table_(
            reinterpret_cast<const uint2*>(static_cast<const __half*>(field.params) + n_weights)),
        levels_(levels),
        weights_(weights) {}

  __device__ void sync() { __syncwarp(); }
  __device__ void place(int, Point point) { point_ = point; }
  __device__ float logit(int) const { return logit_; }
  __device__ Point colour(int) const { return colour_; }

  __device__ void find_densities(int) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Point p = lanes::from(gpu::quadrant_row(half), point_);
      const float position[] = {p.x, p.y, p.z};
#pragma unroll
      for (int k = 0; k < n_features / tile_size; ++k) {
        interpolate(levels_[4 * k + gpu::lane() % 4], position, features_[k].quadrants[half],
                    features_[k].quadrants[half + 2]);
      }
    }
    const FloatTile outputs = weights_.forward<1>(weights_.hidden<0>(features_))[0];
    geometry_ = saturated(outputs);
    logit_ = own_row<0>(outputs);
  }

  __device__ void find_colours(int, const float* harmonics) {
    const HalfRows<n_outputs + n_harmonics> x{geometry_, harmonics_tile(harmonics, harmonics)};
    const FloatTile logits = weights_.forward<4>(weights_.hidden<3>(weights_.hidden<2>(x)))[0];
    colour_ = {sigmoid(own_row<0>(logits)), sigmoid(own_row<1>(logits)),
               sigmoid(own_row<2>(logits))};
  }

  __device__ int32_t reserve(int count) {
    return lanes::from(0, gpu::lane() == 0 ? atomicAdd(n_reserved, count) : 0);
  }

  __device__ void save_features(int, int32_t slot, int count) {
    const uint32_t *a = features_[0].quadrants, *b = features_[1].quadrants;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = gpu::quadrant_row(half);
      if (row < count)
        saved_features(features, slot + row) = {a[half], a[half + 2], b[half], b[half + 2]};
    }
  }

 private:
  __device__ void interpolate(const fields::GridLevel& level, const float* position, uint32_t& low,
                              uint32_t& high) const {
    const fields::GridCell<3> cell(position, level.scale);
    uint32_t entries[8];
    cell.entries(level, entries);
    __half2 sums[2] = {};
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      const uint2 entry = __ldg(table_ + level.offset + entries[corner]);
      const __half2 weight = __float2half2_rn(cell.weight(corner));
      sums[0] = __hfma2(weight, gpu::pair_of(entry.x), sums[0]);
      sums[1] = __hfma2(weight, gpu::pair_of(entry.y), sums[1]);
    }
    low = gpu::bits_of(sums[0]), high = gpu::bits_of(sums[1]);
  }

  // One of the first eight columns, in row lane % 16.
  template <int Column>
  __device__ static float own_row(const FloatTile& tile) {
    const int holder = gpu::lane() % 8 * 4 + Column / 2;
    const float upper = lanes::from(holder, tile.values[Column % 2]);
    const float lower = lanes::from(holder, tile.values[2 + Column % 2]);
    return gpu::lane() & 8 ? lower : upper;
  }

  const uint2* const table_;
  const fields::GridLevel* const levels_;
  const SharedWeights weights_;
  Point point_, colour_;
  float logit_;
  HalfRows<n_features> features_;
  HalfTile geometry_;
};

template <class Operation>
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    shade_all(const __grid_constant__ Operation op) {
  __shared__ uint4 staged[weight_bytes / sizeof(uint4)];
  __shared__ fields::GridLevel levels[n_levels];
  __shared__ int32_t queues[warps][queue_length];
  if (threadIdx.x < n_levels) levels[threadIdx.x] = op.field.levels[threadIdx.x];
  Shader shader(op.field, levels, {op.field.params, staged}, queues[gpu::warp_in_block()]);
  if constexpr (requires { op.batch; }) {
    shader.n_reserved = &op.progress->n_samples;
    shader.features = static_cast<uint4*>(op.batch.features);
  }
  __syncthreads();

  const int32_t n_items = op.n_items(), n_warps = gridDim.x * warps;
  const int32_t warp = blockIdx.x * warps + gpu::warp_in_block();
  Tally tally{};
  if constexpr (requires { op.next_item(); }) {
    constexpr int length = Operation::items_per_turn;
    for (int32_t first = warp * length; first < n_items;) {
      // The counter's answer arrives while this turn's rays are traced.
      const int32_t taken = gpu::lane() == 0 ? atomicAdd(op.next_item(), length) : 0;
#pragma unroll 1
      for (int32_t item = first; item < lesser(first + length, n_items); ++item)
        op.shade(item, shader, tally);
      first = n_warps * length + lanes::from(0, taken);
    }
  } else {
    for (int32_t item = warp; item < n_items; item += n_warps) op.shade(item, shader, tally);
  }
  if constexpr (requires { op.total(); }) {
    tally = lanes::sum(tally);
    if (gpu::lane() == 0) {
      atomicAdd(&op.total()->sum, tally.sum);
      atomicAdd(&op.total()->count, tally.count);
    }
  }
}

template <class Operation>
void launch_shading(const Operation& op, int64_t most_items, Gpu gpu) {
  const unsigned blocks = lesser<int64_t>(
      divide_up(most_items, warps), blocks_per_multiprocessor * gpu.properties.multiprocessors);
  gpu::launch_kernel(shade_all<Operation>, {blocks, threads}, gpu, op);
}

}  // namespace

void run(const TracePicture& op, Gpu gpu) { launch_shading(op, op.n_items(), gpu); }
void run(const TraceBatch& op, Gpu gpu) { launch_shading(op, op.batch.capacity, gpu); }
void run(const RefreshCells& op, Gpu gpu) { launch_shading(op, op.n_items(), gpu); }
void run(const MeasureDensities& op, Gpu gpu) { launch_shading(op, op.n_items(), gpu); }

}  // namespace pixvox::radiance
