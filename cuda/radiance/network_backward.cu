#include "../fields/partial_sums.cuh"
#include "network.cuh"

namespace pixvox::radiance {
namespace {

constexpr int warps = 4, threads = warps * gpu::warp_size, block_rows = warps * tile_size;
static_assert(block_rows == Batch::granularity && warps * tile_size == n_neurons);
constexpr int blocks_per_multiprocessor = 2;
// A layer's x or its delta, for all of a block's rows.
constexpr int panel_bytes = block_rows * n_neurons * sizeof(__half);
constexpr int shared_bytes = weight_bytes + 4 * panel_bytes;

// One ray's gradient is below 1, so a constant brings the deltas into the range of f16.
constexpr float delta_scale = 1024;

__device__ HalfRows<n_neurons> through_relu(const FloatRows<n_neurons>& gradient,
                                            const HalfRows<n_neurons>& activations) {
  HalfRows<n_neurons> delta;
#pragma unroll
  for (int n = 0; n < n_neurons / tile_size; ++n) {
    delta[n] = saturated(gradient[n]);
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const __half2 mask = __hgt2(gpu::pair_of(activations[n].quadrants[q]), __half2{});
      delta[n].quadrants[q] = gpu::bits_of(__hmul2(gpu::pair_of(delta[n].quadrants[q]), mask));
    }
  }
  return delta;
}

// A warp's quarter of one matrix's gradient: 16 of its rows, or if it has only 16, of its columns.
template <int M>
class GradientPart {
 public:
  // dW += transpose(delta) * x over the block's rows. The two panels at `panels` must be free.
  __device__ void add(const HalfRows<rows_of(M)>& delta, const HalfRows<columns_of(M)>& x,
                      uint32_t panels) {
    const SharedMatrix deltas = shared_matrix(panels, n_neurons);
    const SharedMatrix inputs = shared_matrix(panels + panel_bytes, n_neurons);
    const int warp = gpu::warp_in_block();
#pragma unroll
    for (int n = 0; n < rows_of(M) / tile_size; ++n) deltas.store(warp, n, delta[n]);
#pragma unroll
    for (int k = 0; k < columns_of(M) / tile_size; ++k) inputs.store(warp, k, x[k]);
    __syncthreads();
#pragma unroll
    for (int samples = 0; samples < warps; ++samples) {
      const HalfTile left = deltas.load<Operand::left, true>(samples, is_tall ? warp : 0);
#pragma unroll
      for (int i = 0; i < n_tiles; ++i) {
        gpu::multiply_add(sums_[i], left,
                          inputs.load<Operand::right, true>(samples, is_tall ? i : warp));
      }
    }
  }

  __device__ void write(float* gradient, float unit) const {
    const int warp = gpu::warp_in_block();
#pragma unroll
    for (int i = 0; i < n_tiles; ++i) {
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const int row = (is_tall ? warp * tile_size : 0) + gpu::quadrant_row(q);
        const int column = stored_column(M, is_tall ? i : warp, q);
        pack_at<2>(gradient + offset_of(M) + row * columns_of(M) + column) = {
            unit * sums_[i].values[2 * q], unit * sums_[i].values[2 * q + 1]};
      }
    }
  }

 private:
  static constexpr bool is_tall = rows_of(M) == n_neurons;
  static constexpr int n_tiles = is_tall ? columns_of(M) / tile_size : 1;

  FloatTile sums_[n_tiles] = {};
};

// What a lane reads of one of its two rows. A row beyond the samples is all zeros.
struct LoadedRow {
  uint4 features{};
  SavedSample sample{};

  __device__ LoadedRow(const Batch& batch, int32_t slot, int32_t n_samples) {
    if (slot >= n_samples) return;
    features = saved_features(static_cast<const uint4*>(batch.features), slot);
    sample = batch.samples[slot];
  }
};

// A warp takes 16 samples forward and back in registers. At each layer the block's four warps
// exchange x and delta through shared memory, and each adds to its quarter of dW, which stays in
// registers. Two pairs of panels alternate, so a layer needs one barrier.
// Floor: 190 bytes and three products with each of the 10,240 weights, for each sample.
__global__ void __launch_bounds__(threads, blocks_per_multiprocessor)
    differentiate_networks(const __grid_constant__ NetworkBackward op) {
  extern __shared__ uint4 memory[];
  const SharedWeights weights(op.weights, memory);
  __syncthreads();
  const uint32_t first_panel = __cvta_generic_to_shared(memory) + weight_bytes;
  uint32_t turn = 0;
  const auto next_panels = [&] { return first_panel + (turn ^= 2 * panel_bytes); };

  const Batch& batch = op.batch;
  const fields::Features& out = op.feature_gradient;
  const int32_t n_samples = lesser(*op.n_samples, batch.capacity);
  const float unit = 1 / (delta_scale * *op.n_rays);
  const int t = gpu::lane() % 4;
  GradientPart<0> part0;
  GradientPart<1> part1;
  GradientPart<2> part2;
  GradientPart<3> part3;
  GradientPart<4> part4;

  for (int32_t first = blockIdx.x * block_rows; first < batch.capacity;
       first += gridDim.x * block_rows) {
    const int32_t upper = first + gpu::warp_in_block() * tile_size + gpu::quadrant_row(0);
    const LoadedRow rows[] = {{batch, upper, n_samples}, {batch, upper + 8, n_samples}};
    const uint4 a = rows[0].features, b = rows[1].features;
    const HalfRows<n_features> x0{{{a.x, b.x, a.y, b.y}, {a.z, b.z, a.w, b.w}}};
    const HalfTile harmonics = harmonics_tile(batch.rays[rows[0].sample.ray].harmonics,
                                              batch.rays[rows[1].sample.ray].harmonics);
    RayGradient of_rays[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (upper + 8 * half < n_samples) of_rays[half] = batch.ray_gradients[rows[half].sample.ray];
    }

    const auto x1 = weights.hidden<0>(x0);
    const HalfRows<n_outputs + n_harmonics> x2{saturated(weights.forward<1>(x1)[0]), harmonics};
    const auto x3 = weights.hidden<2>(x2), x4 = weights.hidden<3>(x3);
    const FloatTile logits = weights.forward<4>(x4)[0];

    // Red and green are in the first of a row's four lanes, and blue in the second.
    FloatTile of_logits{};
    float of_density[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const SavedSample& sample = rows[half].sample;
      const Point slope = delta_scale * of_rays[half].channels.colour;
      const float* own = logits.values + 2 * half;
      if (t < 2) of_logits.values[2 * half] = sample.colour_gradient(t ? slope.z : slope.x, own[0]);
      if (t < 1) of_logits.values[2 * half + 1] = sample.colour_gradient(slope.y, own[1]);
      of_density[half] = t ? 0 : delta_scale * sample.logit_gradient(of_rays[half]);
    }

    const HalfRows<n_outputs> d4{saturated(of_logits)};
    part4.add(d4, x4, next_panels());
    const auto d3 = through_relu(weights.backward<4>(d4), x4);
    part3.add(d3, x3, next_panels());
    const auto d2 = through_relu(weights.backward<3>(d3), x3);
    part2.add(d2, x2, next_panels());
    FloatTile of_geometry = weights.backward<2, n_outputs>(d2)[0];
    of_geometry.values[0] += of_density[0], of_geometry.values[2] += of_density[1];
    const HalfRows<n_outputs> d1{saturated(of_geometry)};
    part1.add(d1, x1, next_panels());
    const auto d0 = through_relu(weights.backward<1>(d1), x1);
    part0.add(d0, x0, next_panels());

    const FloatRows<n_features> of_features = weights.backward<0>(d0);
#pragma unroll
    for (int k = 0; k < n_features / tile_size; ++k) {
      const HalfTile rounded = saturated(of_features[k]);
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        auto* pairs = reinterpret_cast<uint32_t*>(out.column<__half>(stored_column(0, k, q)));
        pairs[upper + q % 2 * 8] = rounded.quadrants[q];
      }
    }
    if (threadIdx.x < block_rows / out.warp_tile_rows)
      out.warp_tile_scales[first / out.warp_tile_rows + threadIdx.x] = unit;
  }

  float* const own = static_cast<float*>(op.scratch) + int64_t{blockIdx.x} * n_weights;
  part0.write(own, unit), part1.write(own, unit), part2.write(own, unit);
  part3.write(own, unit), part4.write(own, unit);
}

int block_count(const NetworkBackward& op, Gpu gpu) {
  return lesser(op.batch.capacity / block_rows,
                blocks_per_multiprocessor * gpu.properties.multiprocessors);
}

}  // namespace

int64_t scratch_bytes(const NetworkBackward& op, Gpu gpu) {
  return int64_t{block_count(op, gpu)} * n_weights * sizeof(float);
}

void run(const NetworkBackward& op, Gpu gpu) {
  const int blocks = block_count(op, gpu);
  gpu::launch_kernel(differentiate_networks, {dim3(blocks), threads, shared_bytes}, gpu, op);
  const fields::PartialSums sums{static_cast<float*>(op.scratch), blocks, n_weights,
                                 op.weight_gradient};
  fields::reduce_partial_sums({&sums, 1}, gpu);
}

}  // namespace pixvox::radiance
